"""Registers with a session a subclass of the format that carries the user's credentials.

As a user's options they would be in the plan, and so in logs and the UI.
"""

import uuid
from typing import Any

from millweir.pipelines.credentials import credentials_of
from millweir.pipelines.data_source import MillweirDataSource
from millweir.pipelines.options import CREDENTIALS

_REGISTERED = "millweir.registeredFormat"
"""A setting of the session, which its clones inherit as they do the format."""

_format = MillweirDataSource
_tokens: dict[tuple[object, str], str] = {}


def register_format(spark: Any, format: type[MillweirDataSource]) -> None:
    """In place of `spark.dataSource.register`, whose class the next read or write would replace."""
    global _format
    _format = format
    share_credentials(spark)


def share_credentials(spark: Any) -> None:
    credentials = credentials_of(spark)
    token = _tokens.setdefault((_format, credentials), uuid.uuid4().hex)
    if spark.conf.get(_REGISTERED, None) == token:
        return

    class WithCredentials(_format):
        def __init__(self, options: dict[str, str]) -> None:
            options[CREDENTIALS] = credentials
            super().__init__(options)

    spark.dataSource.register(WithCredentials)
    spark.conf.set(_REGISTERED, token)
