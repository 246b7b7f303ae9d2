"""Ports that stay free for a server that has yet to start, or is down.

Without this, the kernel could give such a port to any other socket. Only Linux lets a server
share an address with the socket that reserves it; elsewhere the port is merely free at first.
"""

from __future__ import annotations

import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from millweir.failure import MillweirError

_SEARCHES = 100


class Reservation:
    """Bound but not listening, so a server with SO_REUSEADDR can still take the port."""

    def __init__(self, host: str, port: int = 0) -> None:
        self._socket = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._socket.bind((host, port))
            on_failure.pop_all()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.number: int = self._socket.getsockname()[1]
        if sys.platform != "linux":
            self.close()

    def close(self) -> None:
        self._socket.close()


@contextmanager
def consecutive_ports(host: str, count: int) -> Iterator[int]:
    """The first of `count` free ports."""
    for _ in range(_SEARCHES):
        with ExitStack() as held:
            try:
                first = held.enter_context(closing(Reservation(host))).number
            except OSError as error:
                raise MillweirError(
                    f"can't listen on {host}: {error.strerror}; pass another address with --listen"
                ) from None
            try:
                for port in range(first + 1, first + count):
                    held.enter_context(closing(Reservation(host, port)))
            except (OSError, OverflowError):
                continue
            yield first
            return
    raise MillweirError(f"found no {count} consecutive free ports; name the first with --listen")
