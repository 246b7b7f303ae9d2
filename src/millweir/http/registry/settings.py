"""The routes `/config` and `/mode`, for one subject or, without one, for the whole registry."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any

from msgspec import Struct

from millweir.http.registry.errors import Code, Refusal, no_subject
from millweir.http.registry.request import Request, check_name
from millweir.http.registry.state import State, context_of
from millweir.http.registry.store import Change
from millweir.http.registry.stored import Config, Mode, record_of, tombstone_of
from millweir.schemas.levels import LEVELS
from millweir.security.acls import Operation

MODES = ("READWRITE", "READONLY", "READONLY_OVERRIDE", "IMPORT")
MAX_SETTINGS = 100_000


class _ConfigBody(Struct):
    compatibility: str | None = None
    normalize: bool | None = None


def require_writable(state: State, subject: str) -> None:
    if state.mode_for(subject).startswith("READONLY"):
        raise Refusal(Code.NOT_PERMITTED, f"Subject {subject} is in read-only mode")


def get_config(request: Request, subject: str | None = None) -> object:
    state = _read(request, subject)
    if subject is not None and subject not in state.configs and not request.flag("defaultToGlobal"):
        raise Refusal(
            Code.NO_CONFIG,
            f"Subject '{subject}' does not have subject-level compatibility configured",
        )
    return state.config_for(subject)


def put_config(request: Request, subject: str | None = None) -> object:
    body, sent = request.decode(_ConfigBody), request.decode(dict[str, Any])
    level = body.compatibility and body.compatibility.upper()
    if level is not None and level not in LEVELS:
        raise Refusal(
            Code.INVALID_LEVEL, f"Invalid compatibility level. It is one of {', '.join(LEVELS)}"
        )
    if unknown := [name for name in sent if sent[name] and name not in body.__struct_fields__]:
        raise Refusal(
            Code.UNPROCESSABLE,
            f"this registry has the settings compatibility and normalize, and no {unknown[0][:99]}",
        )

    def decide(state: State) -> Change:
        old = state.configs.get(subject, Config())
        normalize = old.normalize if body.normalize is None else body.normalize
        new = Config(subject, level or old.compatibility_level, normalize)
        if subject and _is_new(state, subject, new) and request.access.may_create(subject):
            request.access.require(Operation.WRITE, subject)
            check_name(subject)
        else:
            _require_altering(request, subject)
        if subject is not None:
            require_writable(state, subject)
        if subject not in state.configs:
            _check_room(state.configs)
        answer = {name: value for name, value in sent.items() if value is not None}
        return Change(answer, (record_of(new),))

    return request.store.change(decide)


def delete_config(request: Request, subject: str | None = None) -> object:
    _require_altering(request, subject)

    def decide(state: State) -> Change:
        if subject is not None:
            if subject not in state.configs:
                raise no_subject(subject)
            require_writable(state, subject)
        return Change(state.config_for(subject), (tombstone_of(Config(subject)),))

    return request.store.change(decide)


def get_mode(request: Request, subject: str | None = None) -> object:
    state = _read(request, subject)
    if subject is not None and subject not in state.modes and not request.flag("defaultToGlobal"):
        raise Refusal(
            Code.NO_MODE, f"Subject '{subject}' does not have subject-level mode configured"
        )
    return Mode(mode=state.mode_for(subject))


def put_mode(request: Request, subject: str | None = None) -> object:
    _require_altering(request, subject)
    mode = (request.decode(Mode).mode or "").upper()
    if mode not in MODES:
        raise Refusal(Code.INVALID_MODE, f"Invalid mode. It is one of {', '.join(MODES)}")

    def decide(state: State) -> Change:
        starts_import = mode == "IMPORT" and state.mode_for(subject) != mode
        if starts_import and not request.flag("force") and _has_schemas(state, subject):
            raise Refusal(
                Code.NOT_PERMITTED,
                "Cannot import since found existing subjects; to import beside them, add "
                "?force=true",
            )
        if subject not in state.modes:
            _check_room(state.modes)
        return Change(Mode(mode=mode), (record_of(Mode(subject, mode)),))

    return request.store.change(decide)


def delete_mode(request: Request, subject: str | None = None) -> object:
    _require_altering(request, subject)

    def decide(state: State) -> Change:
        if subject is not None and subject not in state.modes:
            raise no_subject(subject)
        return Change(Mode(mode=state.mode_for(subject)), (tombstone_of(Mode(subject)),))

    return request.store.change(decide)


def _read(request: Request, subject: str | None) -> State:
    """Every user may see the whole registry's settings, which apply to their subjects too."""
    if subject is not None:
        request.access.require(Operation.DESCRIBE, subject)
    return request.store.read()


def _require_altering(request: Request, subject: str | None) -> None:
    request.access.require(Operation.ALTER_CONFIGS, None if _is_context(subject) else subject)
    if subject is not None:
        check_name(subject)


def _is_new(state: State, subject: str, config: Config) -> bool:
    """Whoever may create a topic chooses its first settings, and so those of its subjects."""
    is_unchosen = state.configs.get(subject, config) == config
    return is_unchosen and subject not in state.subjects and not _is_context(subject)


def _is_context(subject: str | None) -> bool:
    return subject is not None and subject == f":{context_of(subject)}:"


def _has_schemas(state: State, scope: str | None) -> bool:
    if scope is not None and not _is_context(scope):
        return bool(state.versions(scope))
    context = context_of(scope or "")
    return any(state.versions(name) for name in state.subjects if context_of(name) == context)


def _check_room(settings: Sized) -> None:
    if len(settings) >= MAX_SETTINGS:
        raise Refusal(Code.NOT_PERMITTED, f"at most {MAX_SETTINGS:,} subjects have settings")
