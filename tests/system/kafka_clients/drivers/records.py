"""What the drivers have in common.

A driver puts one client library behind one interface, so that a scenario is written once. Its
settings have the Java client's names. `produce` also takes a partitioner: "key_hash" (murmur2),
"round_robin", or "custom", which is the length of the value modulo the number of partitions.
"""

from typing import NamedTuple


class Sent(NamedTuple):
    value: bytes | None
    key: bytes | None = None
    headers: tuple = ()
    timestamp: int | None = None
    partition: int | None = None


class Received(NamedTuple):
    value: bytes | None
    key: bytes | None
    headers: tuple
    timestamp: int
    partition: int
    offset: int


class ClientError(Exception):
    """Any error of a library, with its class and its text."""
