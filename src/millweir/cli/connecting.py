"""The internal client for a command's `-b` and `-X`."""

from millweir.cli.options import key_values
from millweir.client.cluster import Cluster
from millweir.client.config_file import with_configured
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
        if not is_security_setting(name):
            raise MillweirError(f"this command does not take -X {name}")
    return client_id, Security.of(with_configured(settings))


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
