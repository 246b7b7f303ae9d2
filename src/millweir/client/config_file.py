"""The client.properties that MILLWEIR_CLIENT_CONFIG names, which keeps secrets out of commands."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from millweir.properties import read_properties
from millweir.security.client_settings import for_librdkafka, is_security_setting

CLIENT_CONFIG = "MILLWEIR_CLIENT_CONFIG"


def with_configured(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The file's TLS and SASL settings, with `settings` added over them."""
    security = configured(is_security_setting)
    return {**for_librdkafka(security), **settings} if security else dict(settings)


def configured(is_wanted: Callable[[str], bool]) -> dict[str, str]:
    """Those of the file's settings whose names are wanted."""
    path = os.environ.get(CLIENT_CONFIG)
    values = read_properties(Path(path)) if path else {}
    return {name: value for name, value in values.items() if is_wanted(name)}
