"""Vitals, API 10040: our own, which carries a node's measurements and its groups' lag."""

from __future__ import annotations

from millweir.protocol.fields import Int16, Request, Response


class VitalsResponse(Response):
    API_KEY = 10040

    error_code: Int16 = 0
    report: bytes = b""


class VitalsRequest(Request[VitalsResponse]):
    API_KEY = 10040
    RESPONSE = VitalsResponse

    question: bytes = b""
