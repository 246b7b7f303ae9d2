"""The routes that delete. None leaves a reference that leads nowhere.

A soft delete hides a version, whose id is still served. A hard one must follow it, and removes it.
"""

from __future__ import annotations

from msgspec.structs import replace

from millweir.http.registry import stored
from millweir.http.registry.errors import Code, Refusal
from millweir.http.registry.request import Request, version_number
from millweir.http.registry.settings import require_writable
from millweir.http.registry.state import LATEST, State
from millweir.http.registry.store import Change
from millweir.http.registry.stored import Version
from millweir.records.build import Record
from millweir.security.acls import Operation

_PERMANENTLY = "Set permanent=true to delete permanently"
_SOFT_FIRST = "was not deleted first before being permanently deleted"


def delete_subject(request: Request, subject: str) -> object:
    request.access.require(Operation.DELETE, subject)
    is_hard = request.flag("permanent")

    def decide(state: State) -> Change:
        every, live = state.existing_versions(subject, deleted=True), state.versions(subject)
        if is_hard and live:
            raise Refusal(Code.SUBJECT_NOT_DELETED, f"Subject '{subject}' {_SOFT_FIRST}")
        if not is_hard and not live:
            raise Refusal(
                Code.SUBJECT_DELETED, f"Subject '{subject}' was soft deleted. {_PERMANENTLY}"
            )
        doomed = every if is_hard else live
        _require_deletable(state, doomed, is_hard)
        numbers = [each.version for each in doomed]
        if is_hard:
            return Change(numbers, _erasing(state, doomed))
        # Up to the highest of all, since compaction keeps only the subject's last such record.
        deleted = stored.DeletedSubject(subject, every[-1].version)
        return Change(numbers, (stored.record_of(deleted),))

    return request.store.change(decide)


def delete_version(request: Request, subject: str, text: str) -> object:
    request.access.require(Operation.DELETE, subject)
    is_hard, number = request.flag("permanent"), version_number(text)

    def decide(state: State) -> Change:
        version = state.version(subject, number, deleted=is_hard or number != LATEST)
        name = f"Subject '{subject}' Version {version.version}"
        if is_hard and not version.deleted:
            raise Refusal(Code.VERSION_NOT_DELETED, f"{name} {_SOFT_FIRST}")
        if not is_hard and version.deleted:
            raise Refusal(Code.VERSION_DELETED, f"{name} was soft deleted. {_PERMANENTLY}")
        _require_deletable(state, [version], is_hard)
        if is_hard:
            return Change(version.version, _erasing(state, [version]))
        return Change(version.version, (stored.record_of(replace(version, deleted=True)),))

    return request.store.change(decide)


def _require_deletable(state: State, doomed: list[Version], is_hard: bool) -> None:
    require_writable(state, doomed[0].subject)
    places = {(each.subject, each.version) for each in doomed}
    for version in doomed:
        for other in state.referrers(version):
            if (is_hard or not other.deleted) and (other.subject, other.version) not in places:
                raise Refusal(
                    Code.REFERENCED,
                    f"One or more references exist to version {version.version} of "
                    f"'{version.subject}'; delete the schemas that refer to it first",
                )


def _erasing(state: State, doomed: list[Version]) -> tuple[Record, ...]:
    """A subject's settings go with its last version."""
    subject = doomed[0].subject
    records = [stored.last_ids_record(state.last_ids), *map(stored.tombstone_of, doomed[::-1])]
    if len(doomed) == len(state.subjects[subject]):
        for own in (state.configs.get(subject), state.modes.get(subject)):
            if own is not None:
                records.append(stored.tombstone_of(own))
    return tuple(records)
