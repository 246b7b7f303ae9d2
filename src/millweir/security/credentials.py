"""What is stored of a password: SCRAM's salted keys (RFC 5802), from which it can't be had."""

from __future__ import annotations

from enum import IntEnum

from msgspec import Struct

FEWEST_ITERATIONS = 4096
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


class Credential(Struct, frozen=True, array_like=True):
    salt: bytes
    iterations: int
    stored_key: bytes
    server_key: bytes

    def __repr__(self) -> str:
        return f"<Credential of {self.iterations} iterations>"


def salted(mechanism: Mechanism, password: str, salt: bytes, iterations: int) -> bytes:
    """Takes milliseconds, on purpose, and releases the GIL. As in Kafka, there is no SASLprep."""
    import hashlib  # A node without users never pays for this import.

    secret = password.encode(errors="surrogateescape")
    return hashlib.pbkdf2_hmac(mechanism.hash_name, secret, salt, iterations)


def credential_of(
    mechanism: Mechanism, salted_password: bytes, salt: bytes, iterations: int
) -> Credential:
    import hashlib
    import hmac

    client_key = hmac.digest(salted_password, b"Client Key", mechanism.hash_name)
    server_key = hmac.digest(salted_password, b"Server Key", mechanism.hash_name)
    stored_key = hashlib.new(mechanism.hash_name, client_key).digest()
    return Credential(salt, iterations, stored_key, server_key)
