"""The client's TLS and SASL settings in the file that MILLWEIR_CLIENT_CONFIG names."""

from __future__ import annotations

import os
from pathlib import Path

from millweir.properties import read_properties

CLIENT_CONFIG = "MILLWEIR_CLIENT_CONFIG"


def is_security_setting(name: str) -> bool:
    return name.startswith(("security.", "sasl.", "ssl.", "enable.ssl."))


def configured_security() -> dict[str, str]:
    """The TLS and SASL settings in the user's file, which keeps them off command lines."""
    path = os.environ.get(CLIENT_CONFIG)
    values = read_properties(Path(path)) if path else {}
    return {name: value for name, value in values.items() if is_security_setting(name)}
