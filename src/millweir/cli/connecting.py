"""The internal client for a command's `-b` and `-X`."""

from millweir.cli.options import key_values
from millweir.client.brokers import Brokers
from millweir.client.cluster import Cluster
from millweir.client.config_file import with_configured
from millweir.client.registry import RegistryClient, is_registry_setting, registry_of
from millweir.failure import MillweirError
from millweir.security.client_settings import Security, is_security_setting

_BOOTSTRAP_TIMEOUT_S = 2
_REQUEST_TIMEOUT_S = 8
_TIMEOUT_S = 30


def identity(extra: list[str] | None) -> tuple[str, Security]:
    """The client id, and the TLS and SASL settings."""
    settings = key_values(extra)
    client_id = settings.pop("client.id", "millweir")
    for name in settings:
        if not is_security_setting(name) and not is_registry_setting(name):
            raise MillweirError(f"this command does not take -X {name}")
    return client_id, Security.of(with_configured(settings))


def kafka_settings(extra: list[str] | None) -> dict[str, str]:
    """Those of `-X` that are not for the schema registry."""
    return {k: value for k, value in key_values(extra).items() if not is_registry_setting(k)}


def connect_registry(bootstrap: str, extra: list[str] | None, url: str | None) -> RegistryClient:
    """The registry at `url`, or else the cluster's own."""
    settings = key_values(extra)
    own = {name: value for name, value in settings.items() if is_registry_setting(name)}
    security = Security.of(with_configured(settings))
    client_id = settings.get("client.id", "millweir")
    brokers = Brokers(bootstrap, client_id, _TIMEOUT_S, security, _BOOTSTRAP_TIMEOUT_S)
    return registry_of(brokers, url, own)


def connect(bootstrap: str, extra: list[str] | None) -> Cluster:
    client_id, security = identity(extra)
    return Cluster(
        bootstrap,
        client_id=client_id,
        timeout_s=_TIMEOUT_S,
        request_timeout_s=_REQUEST_TIMEOUT_S,
        bootstrap_timeout_s=_BOOTSTRAP_TIMEOUT_S,
        security=security,
    )
