"""Reads a broker's settings from `--config` and `--set`."""

from __future__ import annotations

import os
import socket
from collections.abc import Sequence
from pathlib import Path

from millweir.failure import MillweirError
from millweir.properties import read_properties
from millweir.server.metadata.settings import Settings
from millweir.server.metadata.settings.security import authenticates, check_security, secrets_in

# What Kafka keeps in server.properties, and we take as a flag.
_FLAGS = {
    "log.dir": "--data-dir",
    "log.dirs": "--data-dir",
    "listeners": "--listen",
    "advertised.listeners": "--advertise",
    "node.id": "--node-id",
    "broker.id": "--node-id",
    "controller.quorum.voters": "--metadata",
    "controller.quorum.bootstrap.servers": "--metadata",
}


_KAFKA_SECURITY = (
    "inter.broker.listener.name",
    "sasl.jaas.config",
    "sasl.mechanism.inter.broker.protocol",
    "security.inter.broker.protocol",
)
_KAFKA_TIERING = (
    "remote.log.index.",
    "remote.log.manager.",
    "remote.log.metadata.",
    "remote.log.reader.",
    "remote.log.storage.",
    "rlmm.config.",
    "rsm.config.",
)


def read_settings(config: Path | None, assignments: Sequence[str]) -> Settings:
    values = read_properties(config) if config else {}
    values |= secrets_in(os.environ)
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise MillweirError(f"--set {assignment} is not KEY=VALUE")
        values[name.strip()] = value
    for name in values.keys() & _FLAGS.keys():
        raise MillweirError(f"{name} is not a setting here; remove it and pass {_FLAGS[name]}")
    for name in values:
        if name.startswith("listener.") or name in _KAFKA_SECURITY:
            raise MillweirError(
                f"{name} is not a setting here: a node has one port, which security.protocol "
                "describes, and ACLs apply whenever it authenticates; see docs/security.md"
            )
        if name.startswith(_KAFKA_TIERING):
            raise MillweirError(
                f"{name} is not a setting here: tiered storage needs no plug-in; remove it, and "
                "set remote.storage.url=s3://BUCKET/PREFIX; see docs/tiering.md"
            )
    settings = Settings(values)
    check_security(settings)
    return settings


def refuse_exposure(host: str, flag: str, settings: Settings) -> None:
    """Raise if other machines could reach `host` and do there whatever they liked."""
    if not authenticates(settings) and not _is_loopback(host):
        raise MillweirError(
            f"with {flag} {host}, anyone who can reach this machine could read and delete "
            "everything; set security.protocol to SASL_SSL (see docs/security.md), "
            "or pass --allow-unauthenticated"
        )


def _is_loopback(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host.encode(), None, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        return True  # Nothing can listen there, and the attempt will say so.
    return all(str(each[4][0]).startswith("127.") or each[4][0] == "::1" for each in found)
