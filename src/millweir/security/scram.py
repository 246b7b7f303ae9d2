"""Both sides of SASL's PLAIN (RFC 4616) and SCRAM (RFC 5802), as messages in and messages out.

No error quotes a message, since one may hold a password.
"""

from __future__ import annotations

import functools
import hashlib
import hmac
import re
import secrets
from base64 import b64decode, b64encode
from collections.abc import Generator, Sequence

from millweir.security.credentials import (
    FEWEST_ITERATIONS,
    MAX_ITERATIONS,
    MECHANISMS,
    Credential,
    Mechanism,
    salted,
)

_NAME = rb"(?:[^\x00=,]|=2C|=3D)+"
_NONCE = rb"[\x21-\x2b\x2d-\x7e]+"
_BASE64 = rb"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
_EXTENSIONS = rb"(?:,[A-Za-z]+=[^\x00,]*)*"
_CLIENT_FIRST = re.compile(
    rb"([ny],(?:a=(%b))?,)(n=(%b),r=(%b)%b)" % (_NAME, _NAME, _NONCE, _EXTENSIONS)
)
_SERVER_FIRST = re.compile(rb"r=(%b),s=(%b),i=(\d{1,9})%b" % (_NONCE, _BASE64, _EXTENSIONS))
_CLIENT_FINAL = re.compile(rb"(c=(%b),r=(%b)%b),p=(%b)" % (_BASE64, _NONCE, _EXTENSIONS, _BASE64))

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
    if not FEWEST_ITERATIONS <= int(parts[3]) <= MAX_ITERATIONS:
        raise NotAuthentic(f"the broker asks for {int(parts[3])} iterations")
    secret = _salted(mechanism, password, b64decode(parts[2]), int(parts[3]))
    client_key = hmac.digest(secret, b"Client Key", digest)
    final = b"c=biws,r=" + parts[1]
    exchange = b",".join((first, challenge, final))
    signature = hmac.digest(hashlib.new(digest, client_key).digest(), exchange, digest)
    server_final = yield final + b",p=" + b64encode(_xor(client_key, signature))
    expected = hmac.digest(hmac.digest(secret, b"Server Key", digest), exchange, digest)
    if not hmac.compare_digest(server_final.partition(b",")[0], b"v=" + b64encode(expected)):
        raise NotAuthentic("the broker does not know the password")


def read_plain(message: bytes) -> tuple[str, str]:
    """The user and the password."""
    parts = message.split(b"\0")
    if len(parts) != 3 or not parts[1]:
        raise NotAuthentic("the PLAIN message is malformed")
    if parts[0] not in (b"", parts[1]):
        raise NotAuthentic("the authorization id differs from the user name")
    return _text(parts[1]), parts[2].decode(errors="surrogateescape")


class ScramServer:
    """One exchange: made from the client's first message, then `challenge`, then `verify`."""

    def __init__(self, mechanism: Mechanism, message: bytes) -> None:
        parts = _CLIENT_FIRST.fullmatch(message)
        if parts is None:
            raise NotAuthentic("the first SCRAM message is malformed")
        if parts[2] not in (None, parts[4]):
            raise NotAuthentic("the authorization id differs from the user name")
        self.mechanism = mechanism
        self.user = _text(parts[4]).replace("=2C", ",").replace("=3D", "=")
        self._header = parts[1]
        self._exchange = parts[3]
        self._nonce = parts[5] + secrets.token_urlsafe(24).encode()

    def challenge(self, credential: Credential) -> bytes:
        salt = b64encode(credential.salt)
        challenge = b"r=%b,s=%b,i=%d" % (self._nonce, salt, credential.iterations)
        self._exchange += b"," + challenge
        return challenge

    def verify(self, message: bytes, credentials: Sequence[Credential]) -> bytes | None:
        """The last message, or None if the proof fits none of the credentials."""
        parts = _CLIENT_FINAL.fullmatch(message)
        # librdkafka before 2.6.1 puts its own nonce in front once more.
        if not parts or not parts[3].endswith(self._nonce) or b64decode(parts[2]) != self._header:
            raise NotAuthentic("the last SCRAM message is malformed")
        digest, proof = self.mechanism.hash_name, b64decode(parts[4])
        exchange = self._exchange + b"," + parts[1]
        for credential in credentials:
            client_key = _xor(proof, hmac.digest(credential.stored_key, exchange, digest))
            if hmac.compare_digest(hashlib.new(digest, client_key).digest(), credential.stored_key):
                return b"v=" + b64encode(hmac.digest(credential.server_key, exchange, digest))
        return None


def _text(name: bytes) -> str:
    try:
        return name.decode()
    except UnicodeDecodeError:
        raise NotAuthentic("the user name is not UTF-8") from None


def _xor(left: bytes, right: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(left, right, strict=False))
