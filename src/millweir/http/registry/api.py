"""The table of the registry's routes, and the answer that each kind of error gets."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias
from urllib.parse import parse_qsl, unquote

import msgspec

from millweir.failure import MillweirError
from millweir.http.registry import deleting, reading, registering, settings
from millweir.http.registry.access import Access
from millweir.http.registry.errors import Code, Refusal
from millweir.http.registry.request import Request
from millweir.http.registry.state import DEFAULT_CONTEXT, in_context
from millweir.http.registry.store import Store
from millweir.schemas.schema import InvalidSchema
from millweir.server.node.registry.messages import Answer, Question, error_answer

MAX_ANSWER_BYTES = 32 << 20
_MAX_MESSAGE_LENGTH = 20_000

_Functions: TypeAlias = dict[str, Callable[..., object]]
_CONFIG: _Functions = {
    "GET": settings.get_config,
    "PUT": settings.put_config,
    "DELETE": settings.delete_config,
}
_MODE: _Functions = {
    "GET": settings.get_mode,
    "PUT": settings.put_mode,
    "DELETE": settings.delete_mode,
}
ROUTES: dict[str, _Functions] = {
    "schemas": {"GET": reading.schemas},
    "schemas/types": {"GET": reading.types},
    "schemas/ids/ID": {"GET": reading.by_id},
    "schemas/ids/ID/schema": {"GET": reading.text_by_id},
    "schemas/ids/ID/subjects": {"GET": reading.subjects_by_id},
    "schemas/ids/ID/versions": {"GET": reading.versions_by_id},
    "schemas/guids/GUID": {"GET": reading.by_guid},
    "schemas/guids/GUID/ids": {"GET": reading.ids_by_guid},
    "subjects": {"GET": reading.subjects},
    "subjects/SUBJECT": {"POST": registering.look_up, "DELETE": deleting.delete_subject},
    "subjects/SUBJECT/metadata": {"GET": reading.with_metadata},
    "subjects/SUBJECT/versions": {"GET": reading.versions, "POST": registering.register},
    "subjects/SUBJECT/versions/VERSION": {
        "GET": reading.version,
        "DELETE": deleting.delete_version,
    },
    "subjects/SUBJECT/versions/VERSION/schema": {"GET": reading.version_text},
    "subjects/SUBJECT/versions/VERSION/referencedby": {"GET": reading.referenced_by},
    "compatibility/subjects/SUBJECT/versions": {"POST": registering.check},
    "compatibility/subjects/SUBJECT/versions/VERSION": {"POST": registering.check},
    "config": _CONFIG,
    "config/SUBJECT": _CONFIG,
    "mode": _MODE,
    "mode/SUBJECT": _MODE,
    "contexts": {"GET": reading.contexts},
    "associations/resources/ID": {"GET": reading.associations},
    "associations/resources/NAMESPACE/NAME": {"GET": reading.associations},
    "associations/subjects/SUBJECT": {"GET": reading.associations},
}
"""A part in capitals is an argument of the function."""


def answer(store: Store, access: Access, question: Question) -> Answer:
    try:
        path, _, query = question.target.decode().partition("?")
        function, arguments = _route(question.method, path)
        request = Request(store, access, parse_qsl(query, errors="strict"), question.body)
        body = msgspec.json.encode(function(request, *arguments))
        if len(body) > MAX_ANSWER_BYTES:
            raise Refusal(
                Code.UNPROCESSABLE,
                f"the answer is over {MAX_ANSWER_BYTES >> 20} MiB; ask for a part of it, with "
                "offset and limit",
            )
        return Answer(200, body)
    except Refusal as refusal:
        code, message = refusal.code, str(refusal)
    except InvalidSchema as error:
        code, message = Code.INVALID_SCHEMA, f"Invalid schema: {error}"
    except UnicodeDecodeError:
        code, message = Code.BAD_REQUEST, "the request's address is not UTF-8"
    except MillweirError as error:
        code, message = Code.UNAVAILABLE, f"the schema registry is unavailable: {error}"
    return error_answer(code, message[:_MAX_MESSAGE_LENGTH])


def _route(method: str, path: str) -> tuple[Callable[..., object], list[str]]:
    """The path is split before it is decoded, since a subject may have a slash in its name."""
    parts = [unquote(part, errors="strict") for part in path.strip("/").split("/")]
    for pattern, functions in ROUTES.items():
        names = pattern.split("/")
        pairs = list(zip(names, parts, strict=False))
        if len(names) == len(parts) and all(name.isupper() or name == part for name, part in pairs):
            if method not in functions:
                raise Refusal(Code.WRONG_METHOD, f"this route takes {' or '.join(functions)}")
            return functions[method], [
                _subject(part) if name == "SUBJECT" else part
                for name, part in pairs
                if name.isupper()
            ]
    raise Refusal(Code.NO_ROUTE, "the schema registry has no such route")


def _subject(name: str) -> str:
    """The default context's own name stays, since it can have settings."""
    return in_context(DEFAULT_CONTEXT, name) or name
