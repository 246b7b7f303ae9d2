"""Calls to etcd's JSON gateway, which go to whichever member answers.

Invariant: a call that is not repeatable is never sent twice. If it may have reached etcd and no
answer came, the caller gets `StoreUnavailable` and must read back what happened.
"""

from __future__ import annotations

import logging
from base64 import b64decode, b64encode
from typing import Any, TypeAlias

import httpx

from millweir.failure import MillweirError
from millweir.server.ports import StoreUnavailable
from millweir.server.runtime.etcd_address import EtcdAddress

Json: TypeAlias = dict[str, Any]

CONNECT_TIMEOUT_S = 1.0
ANSWER_TIMEOUT_S = 3.0

# gRPC's status codes, which the gateway passes on.
NOT_FOUND = 5
OUT_OF_RANGE = 11
_WRONG_REQUEST = (3, 7, 16)  # Invalid argument, permission denied, unauthenticated.

# httpx logs every request at INFO, and a node makes several a second.
logging.getLogger("httpx").setLevel(logging.WARNING)


class EtcdRefusal(StoreUnavailable):
    """etcd answered with an error."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class EtcdGateway:
    def __init__(self, address: EtcdAddress) -> None:
        self._address = address
        self._scheme = "https" if address.tls else "http"
        self._preferred = 0
        self._client = httpx.Client(
            # Without TLS there is nothing to verify, and loading the system's roots is slow.
            verify=address.tls or False,
            timeout=httpx.Timeout(ANSWER_TIMEOUT_S, connect=CONNECT_TIMEOUT_S),
            trust_env=False,
            # A member cut off from its leader then says so at once, and we try the next.
            headers={"Grpc-Metadata-Hasleader": "true"},
        )

    def call(self, method: str, body: Json, *, repeatable: bool) -> Json:
        endpoints = self._address.endpoints
        first = self._preferred
        problems = []
        for step in range(len(endpoints)):
            index = (first + step) % len(endpoints)
            try:
                return self._post(endpoints[index], method, body)
            except (httpx.RequestError, EtcdRefusal) as error:
                if isinstance(error, EtcdRefusal) and error.code in (NOT_FOUND, OUT_OF_RANGE):
                    raise
                self._preferred = (index + 1) % len(endpoints)
                problems.append(f"{endpoints[index]}: {str(error) or type(error).__name__}")
                unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                if not (repeatable or unsent):
                    break
        raise StoreUnavailable(f"etcd did not answer ({'; '.join(problems)})")

    def close(self) -> None:
        self._client.close()

    def _post(self, endpoint: str, method: str, body: Json) -> Json:
        response = self._client.post(f"{self._scheme}://{endpoint}/v3/{method}", json=body)
        try:
            answer = response.json()
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            if "CommonName" in response.text:  # With etcd's users enabled, in plain text.
                raise _not_allowed(endpoint, response.text.strip()[:200])
            raise EtcdRefusal(-1, f"HTTP {response.status_code}, not from etcd's JSON gateway")
        # A streaming method, such as a lease's keep-alive, wraps its one answer.
        answer = answer.get("result", answer)
        if response.is_success and "header" in answer:
            return dict(answer)
        problem = answer["error"] if isinstance(answer.get("error"), dict) else answer
        code = problem.get("code", problem.get("grpc_code", -1))
        message = problem.get("message", f"HTTP {response.status_code}")
        if code in _WRONG_REQUEST:
            raise _not_allowed(endpoint, message)
        if "database space exceeded" in message:
            message += "; compact and defragment etcd, then run `etcdctl alarm disarm`"
        raise EtcdRefusal(code, message)


def _not_allowed(endpoint: str, message: str) -> MillweirError:
    return MillweirError(
        f"etcd at {endpoint} refuses millweir's requests ({message}); it must run without users "
        "and roles (client certificates are fine), and keep its default request limits"
    )


def encoded(data: bytes) -> str:
    return b64encode(data).decode()


def value_of(pair: Json) -> bytes:
    return b64decode(pair.get("value", ""))


def key_of(pair: Json) -> bytes:
    return b64decode(pair["key"])


def get(key: bytes, end: bytes = b"") -> Json:
    return {"request_range": {"key": encoded(key), "range_end": encoded(end)}}


def put(key: bytes, value: bytes, *, lease: str = "0") -> Json:
    return {"request_put": {"key": encoded(key), "value": encoded(value), "lease": lease}}


def delete(key: bytes, end: bytes) -> Json:
    return {"request_delete_range": {"key": encoded(key), "range_end": encoded(end)}}


def holds(key: bytes, value: bytes | None) -> Json:
    """The condition that a key has this value, or is missing."""
    if value is None:
        return {"key": encoded(key), "target": "VERSION", "result": "EQUAL", "version": 0}
    return {"key": encoded(key), "target": "VALUE", "result": "EQUAL", "value": encoded(value)}


def pairs(answer: Json) -> list[list[Json]]:
    """What each `get` of a transaction found."""
    return [each["response_range"].get("kvs", []) for each in answer.get("responses", [])]
