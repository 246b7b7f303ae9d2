"""SCRAM's mechanisms, and the salting of a password under each (RFC 5802)."""

from __future__ import annotations

from enum import IntEnum

MIN_ITERATIONS = 4096
MAX_ITERATIONS = 16384


class Mechanism(IntEnum):
    SCRAM_SHA_256 = 1
    SCRAM_SHA_512 = 2

    @property
    def sasl_name(self) -> str:
        return self.name.replace("_", "-")

    @property
    def hash_name(self) -> str:
        return f"sha{self.name[-3:]}"


MECHANISMS = {mechanism.sasl_name: mechanism for mechanism in Mechanism}


def salted(mechanism: Mechanism, password: str, salt: bytes, iterations: int) -> bytes:
    """Takes milliseconds, on purpose, and releases the GIL. As in Kafka, there is no SASLprep."""
    import hashlib  # A node without users never pays for this import.

    secret = password.encode(errors="surrogateescape")
    return hashlib.pbkdf2_hmac(mechanism.hash_name, secret, salt, iterations)
