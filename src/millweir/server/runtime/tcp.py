"""The options that a connection's socket is given."""

import contextlib
import os
import re
import socket
import sys

_LINUX = (
    tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) if sys.platform == "linux" else ()
)

MAX_AWAITED = 1 << 20 if _LINUX >= (5, 10) else 1
"""For `wake_at`. Other kernels may never wake a reader that awaits more than its buffer holds."""


def tune(sock: socket.socket, local_host: str, peer_host: str) -> None:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux" and peer_host in (local_host, "localhost"):
        # Nothing congests within a host, and where BBR is the default, its pacing costs CPU.
        with contextlib.suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")


def wake_at(sock: socket.socket, size: int) -> None:
    """Count the socket as readable only once it holds so many bytes, or has ended."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)
