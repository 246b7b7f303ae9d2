"""SASL's PLAIN (RFC 4616) and SCRAM (RFC 5802): the client's side, and what both sides share.

Nodes are clients of each other too. No error quotes a message, since one may hold a password.
"""

from __future__ import annotations

import functools
import hashlib
import hmac
import re
import secrets
from base64 import b64decode, b64encode
from collections.abc import Generator

from millweir.security.mechanisms import MAX_ITERATIONS, MECHANISMS, MIN_ITERATIONS, salted

NONCE = rb"[\x21-\x2b\x2d-\x7e]+"
BASE64 = rb"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
EXTENSIONS = rb"(?:,[A-Za-z]+=[^\x00,]*)*"
_SERVER_FIRST = re.compile(rb"r=(%b),s=(%b),i=(\d{1,9})%b" % (NONCE, BASE64, EXTENSIONS))

# A client signs in to each node again and again, with the same salt.
_salted = functools.lru_cache(maxsize=64)(salted)


class NotAuthentic(Exception):
    """The other side did not prove who it is."""


def sign_in(mechanism_name: str, user: str, password: str) -> Generator[bytes, bytes, None]:
    """The client's side: it yields each of its messages, and is sent the answer."""
    if mechanism_name == "PLAIN":
        yield f"\0{user}\0{password}".encode(errors="surrogateescape")
        return
    mechanism = MECHANISMS[mechanism_name]
    digest, nonce = mechanism.hash_name, secrets.token_urlsafe(24).encode()
    name = user.replace("=", "=3D").replace(",", "=2C").encode(errors="surrogateescape")
    first = b"n=%b,r=%b" % (name, nonce)
    challenge = yield b"n,," + first
    parts = _SERVER_FIRST.fullmatch(challenge)
    if parts is None or not parts[1].startswith(nonce):
        raise NotAuthentic("the broker's challenge is malformed")
    if not MIN_ITERATIONS <= int(parts[3]) <= MAX_ITERATIONS:
        raise NotAuthentic(f"the broker asks for {int(parts[3])} iterations")
    secret = _salted(mechanism, password, b64decode(parts[2]), int(parts[3]))
    client_key = hmac.digest(secret, b"Client Key", digest)
    final = b"c=biws,r=" + parts[1]
    exchange = b",".join((first, challenge, final))
    signature = hmac.digest(hashlib.new(digest, client_key).digest(), exchange, digest)
    server_final = yield final + b",p=" + b64encode(xor(client_key, signature))
    expected = hmac.digest(hmac.digest(secret, b"Server Key", digest), exchange, digest)
    if not hmac.compare_digest(server_final.partition(b",")[0], b"v=" + b64encode(expected)):
        raise NotAuthentic("the broker does not know the password")


def xor(left: bytes, right: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(left, right, strict=False))
