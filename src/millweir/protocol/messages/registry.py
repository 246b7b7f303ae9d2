"""The schema registry's two APIs, both our own.

Registry, API 10050, carries one request of the registry's REST API over the Kafka port.
AppendSchemas, API 10051, writes to `_schemas` only if nobody else has since the writer read it.
"""

from __future__ import annotations

from millweir.protocol.fields import NO_UUID, Int16, Int32, Int64, Request, Response, Uuid

MAX_TARGET_BYTES = 64 << 10
MAX_BODY_BYTES = 4 << 20
BODY_TOO_LARGE = f"a request to the schema registry holds at most {MAX_BODY_BYTES >> 20} MiB"


class RegistryResponse(Response):
    API_KEY = 10050

    status: Int16 = 200
    body: bytes = b""


class RegistryRequest(Request[RegistryResponse]):
    """One without a method only asks whether the broker has a registry."""

    API_KEY = 10050
    RESPONSE = RegistryResponse

    method: str = ""
    target: bytes = b""
    """The path and the query, as they are in a URL."""
    body: bytes = b""
    timeout_ms: Int32 = 0
    """How much longer than usual the client waits for the answer."""


class AppendSchemasResponse(Response):
    API_KEY = 10051

    error_code: Int16 = 0
    """OFFSET_OUT_OF_RANGE if the log ends elsewhere. Nothing is written then."""


class AppendSchemasRequest(Request[AppendSchemasResponse]):
    API_KEY = 10051
    RESPONSE = AppendSchemasResponse

    topic_id: Uuid = NO_UUID
    end_offset: Int64 = 0
    batch: bytes = b""
    timeout_ms: Int32 = 0
