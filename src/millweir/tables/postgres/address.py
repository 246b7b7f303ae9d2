"""Turns PostgreSQL's address into a connection's settings, with no password in any error."""

import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from millweir.failure import MillweirError

_DEFAULTS = {"connect_timeout": 30, "keepalives_idle": 30, "keepalives_interval": 10}
"""Without keep-alives, a server that has vanished is waited for for over two hours."""
_UNREADABLE = (
    "write PostgreSQL's address as postgresql://USER@HOST:PORT/DATABASE; give a password by"
    " PGPASSWORD, or spell its %, @ and / as %25, %40 and %2F"
)


def connection_settings(url: str) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):  # its message repeats the address
        raise MillweirError(_UNREADABLE) from None
    # A password with a bare @ or / ends up partly in these, which an error would name.
    hosts, ports = str(given.get("host", "")).split(","), str(given.get("port", ""))
    is_cut = any("@" in host and not host.startswith(("@", "/")) for host in hosts)
    if is_cut or not re.fullmatch(r"[\d,]*", ports):
        raise MillweirError(_UNREADABLE)
    return {**_DEFAULTS, **given, "client_encoding": "UTF8"}
