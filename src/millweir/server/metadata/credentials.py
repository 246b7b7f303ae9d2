"""What is stored of a password: SCRAM's salted keys (RFC 5802), which do not reveal it."""

from __future__ import annotations

from msgspec import Struct

from millweir.security.mechanisms import Mechanism


class Credential(Struct, frozen=True, array_like=True):
    salt: bytes
    iterations: int
    stored_key: bytes
    server_key: bytes

    def __repr__(self) -> str:
        return f"<Credential of {self.iterations} iterations>"


def credential_of(
    mechanism: Mechanism, salted_password: bytes, salt: bytes, iterations: int
) -> Credential:
    import hashlib  # A node without users never pays for these imports.
    import hmac

    client_key = hmac.digest(salted_password, b"Client Key", mechanism.hash_name)
    server_key = hmac.digest(salted_password, b"Server Key", mechanism.hash_name)
    stored_key = hashlib.new(mechanism.hash_name, client_key).digest()
    return Credential(salt, iterations, stored_key, server_key)
