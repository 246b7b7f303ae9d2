"""Removes what is no longer wanted: expired offsets, those of deleted topics, and unused groups.

A sweep covers a bounded number of offsets in one turn of the loop. Each step is safe to repeat,
since a refused write makes the journal try it again.
"""

from __future__ import annotations

from collections.abc import Callable

from millweir.groups.commits import erase, is_orphan
from millweir.groups.context import Context, Group
from millweir.groups.stored import OffsetValue
from millweir.metadata.names import KEEP_OFFSET
from millweir.metadata.settings.groups import (
    OFFSETS_RETENTION_CHECK_INTERVAL_MS,
    OFFSETS_RETENTION_MINUTES,
    OFFSETS_RETENTION_MS,
)

OFFSETS_PER_TURN = 1000


def delete_group(context: Context, group: Group) -> None:
    erase(context, group.id, context.offsets.keys(group.id))
    context.store(group.tombstones())
    del context.groups[group.id]
    group.retire()


def sweep_deleted_topics(context: Context) -> None:
    _sweep(context, "orphans", _drop_orphans, lambda: None)


def schedule_expiry(context: Context) -> None:
    context.journal.schedule(
        "expiry",
        context.host.settings[OFFSETS_RETENTION_CHECK_INTERVAL_MS],
        lambda: _sweep(context, "expiry", _expire, lambda: schedule_expiry(context)),
    )


def _sweep(
    context: Context,
    timer: str,
    clean: Callable[[Context, Group], None],
    finish: Callable[[], None],
) -> None:
    remaining = list(context.groups)

    def step() -> None:
        budget = OFFSETS_PER_TURN
        while remaining and budget > 0:
            budget -= 1 + len(context.offsets.of(remaining[-1]))
            group = context.groups.get(remaining[-1])
            if group is not None:
                clean(context, group)
            remaining.pop()
        if remaining:
            context.journal.schedule(timer, 0, step)
        else:
            finish()

    context.journal.schedule(timer, 0, step)


def _drop_orphans(context: Context, group: Group) -> None:
    image, offsets = context.host.image, context.offsets
    commits = [*offsets.of(group.id).items(), *offsets.pending(group.id)]
    # A tombstone would also take a newer commit, for a new topic of the same name, with it.
    living = {key for key, commit in commits if not is_orphan(image, key[0], commit.value)}
    erase(context, group.id, [key for key in offsets.keys(group.id) if key not in living])


def _expire(context: Context, group: Group) -> None:
    now = context.journal.wall_ms()
    settings = context.host.settings
    retention_ms = settings[OFFSETS_RETENTION_MS] or settings[OFFSETS_RETENTION_MINUTES] * 60_000

    def has_expired(value: OffsetValue) -> bool:
        since = group.unused_since(value.commit_timestamp)
        if since is None or value.metadata == KEEP_OFFSET:
            return False
        if value.expire_timestamp != -1:
            return now >= value.expire_timestamp
        return now - since >= retention_ms

    pending = dict(context.offsets.pending(group.id))
    expired = [
        key
        for key, commit in context.offsets.of(group.id).items()
        if key not in pending and not group.reads(key[0]) and has_expired(commit.value)
    ]
    erase(context, group.id, expired)
    if group.is_empty and not pending and not context.offsets.of(group.id):
        delete_group(context, group)
