"""Reads files of KEY=VALUE lines, such as Kafka's server.properties and client.properties."""

from __future__ import annotations

import os
import re
from pathlib import Path

from millweir.failure import MillweirError

CLIENT_CONFIG = "MILLWEIR_CLIENT_CONFIG"

_PROPERTY = re.compile(r"([^=:\s]+)\s*[=:]\s*(.*)")


def is_security_setting(name: str) -> bool:
    return name.startswith(("security.", "sasl.", "ssl.", "enable.ssl."))


def configured_security() -> dict[str, str]:
    """The TLS and SASL settings in the user's file, which keeps them off command lines."""
    path = os.environ.get(CLIENT_CONFIG)
    values = read_properties(Path(path)) if path else {}
    return {name: value for name, value in values.items() if is_security_setting(name)}


def read_properties(path: Path) -> dict[str, str]:
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise MillweirError(f"can't read {path}: {error.strerror}") from None
    values = {}
    continued = ""
    for number, raw in enumerate([*text.splitlines(), ""], 1):
        line = continued + raw.strip()
        continued = ""
        if not line or line[0] in "#!":
            continue
        if line.endswith("\\"):
            continued = line[:-1]
        elif match := _PROPERTY.fullmatch(line):
            values[match[1]] = match[2]
        else:
            raise MillweirError(f"{path}, line {number}, is not KEY=VALUE")
    return values
