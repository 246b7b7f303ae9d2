"""The registry's refusals, under Confluent's codes. Clients match some of the messages too."""

from __future__ import annotations

from enum import IntEnum


class Code(IntEnum):
    BAD_REQUEST = 400
    FORBIDDEN = 40301
    NO_ROUTE = 404
    NO_SUBJECT = 40401
    NO_VERSION = 40402
    NO_SCHEMA = 40403
    SUBJECT_DELETED = 40404
    SUBJECT_NOT_DELETED = 40405
    VERSION_DELETED = 40406
    VERSION_NOT_DELETED = 40407
    NO_CONFIG = 40408
    NO_MODE = 40409
    WRONG_METHOD = 405
    INCOMPATIBLE = 409
    UNPROCESSABLE = 422
    INVALID_SCHEMA = 42201
    INVALID_VERSION = 42202
    INVALID_LEVEL = 42203
    INVALID_MODE = 42204
    NOT_PERMITTED = 42205
    REFERENCED = 42206
    INVALID_SUBJECT = 42208
    TOO_LARGE = 42209
    STORE = 50001
    UNAVAILABLE = 503


class Refusal(Exception):
    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


def no_subject(subject: str) -> Refusal:
    return Refusal(Code.NO_SUBJECT, f"Subject '{subject}' not found.")


def no_version(version: object) -> Refusal:
    return Refusal(Code.NO_VERSION, f"Version {version} not found.")
