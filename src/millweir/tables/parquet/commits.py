"""How writers change a Parquet table without a lock, though any may die or fall asleep.

A commit is one conditional write of `state.json`, which lists the files to remove and the staged
files to move. Those steps follow, and whoever comes next first finishes them. A step that comes
late does no harm: a move finds its staged file gone, and a removed key is never used again.

A staged file that could yet be committed is deleted only as such a step. So a writer that has seen
its files either commits them before that, or loses its conditional write and looks again.
"""

import random
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count, takewhile
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from millweir.buckets.bucket import Bucket, BucketError, Listed, NoSuchObject
from millweir.failure import MillweirError
from millweir.tables.data_files import in_parallel
from millweir.tables.parquet.layout import FileName
from millweir.tables.parquet.state import (
    HOME,
    KEPT,
    LOG,
    STAGED,
    STATE,
    VERSION,
    State,
    load_state,
)
from millweir.tables.sink import Batch
from millweir.tables.upkeep import DAY_MS, now_ms

GRACE_MS = DAY_MS
"""A staged file that is older is taken for a dead writer's. If it is not, that write fails."""
MAX_ATTEMPTS = 30
MIN_TURN_MS = 2000
_TURN = "turn-"


class Current(NamedTuple):
    state: State
    """With no steps left."""
    version: str | None
    staged: dict[str, Listed]
    """By name."""


def staged_prefix(batch: Batch) -> str:
    return f"{STAGED}/{batch.writer}_{batch.number or 0:010}_"


def staged_up_to(batch: Batch, names: Iterable[str]) -> list[str]:
    """The staged files of this batch and of its writer's earlier ones, also half-written ones."""
    parts = {name: name.lstrip(".").rsplit("_", 2) for name in names}
    return [
        name
        for name, (writer, *rest) in parts.items()
        if writer == batch.writer and int(rest[0]) <= (batch.number or 0)
    ]


class Commits:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket

    def recover(self) -> Current:
        """Finishes the last commit's steps, if its writer has not, and returns the state."""
        state, version = load_state(self._bucket)
        staged = self._staged()
        steps = {*state.replace.values(), *state.publish.values(), *state.discard}
        if steps & staged.keys():
            self.finish(state)
        elif state.version == 1:  # which removed its files last
            self._bucket.delete(filter(FileName.of, state.remove))
        state = replace(state, remove=(), replace={}, publish={}, discard=(), add=())
        return Current(state, version, {name: staged[name] for name in staged.keys() - steps})

    def is_current(self, current: Current) -> bool:
        return load_state(self._bucket)[1] == current.version

    def change(self, decide: Callable[[Current], State | None]) -> State | None:
        """Stores what `decide` makes of the latest state, unless that is None. Call `finish` next.

        `decide` is asked again if another writer came first, and also if that may have been us.
        """
        turn = None
        try:
            for attempt in range(MAX_ATTEMPTS):
                current = self.recover() if turn else self._after_others_turns()
                started = now_ms()
                try:
                    if (state := decide(current)) is None:
                        return None
                except MillweirError:
                    if self.is_current(current):  # or else files changed under its eyes
                        raise
                else:
                    state = replace(state, version=VERSION, nonce=uuid.uuid4().hex)
                    if self._bucket.swap(STATE, msgspec.json.encode(state), current.version):
                        return state
                if attempt:
                    turn = self._ask_for_turn(turn, 3 * (now_ms() - started))
                time.sleep(random.uniform(0, 0.01 * attempt))
        finally:
            with suppress(BucketError):  # it runs out anyway
                self._bucket.delete([turn] if turn else [])
        raise MillweirError(
            f"other writers changed the table {self._bucket} {MAX_ATTEMPTS} times during one"
            " commit; let fewer write to it at once"
        )

    def finish(self, state: State) -> None:
        """Files go before others come, so that no row shows twice."""

        def move(step: tuple[str, str]) -> None:
            with suppress(NoSuchObject):  # another writer has moved it
                self._bucket.move(f"{STAGED}/{step[1]}", step[0])

        self._bucket.delete(state.remove)
        in_parallel(move, state.replace.items())
        in_parallel(move, state.publish.items())
        self._bucket.delete(f"{STAGED}/{name}" for name in state.discard)

    def abort(self, batch: Batch) -> None:
        def discarding(current: Current) -> State | None:
            names = staged_up_to(batch, current.staged)
            return replace(current.state, discard=tuple(names)) if names else None

        if state := self.change(discarding):
            self.finish(state)

    def clear(self, batch: Batch) -> None:
        """Deletes a committed batch's spare staged files. Its commit must be finished."""
        self._bucket.delete(f"{STAGED}/{name}" for name in staged_up_to(batch, self._staged()))

    def expire(self, state: State) -> None:
        """Deletes the history that is older than the table keeps."""
        bucket, oldest = self._bucket, now_ms() - state.keep_ms
        old = list(takewhile(lambda each: each.modified_ms < oldest, bucket.list(LOG)))
        old += (each for each in bucket.list(KEPT) if each.modified_ms < oldest)
        unfinished = (each for each in bucket.objects(HOME) if each.key.endswith(".tmp"))
        old += (each for each in unfinished if each.modified_ms < now_ms() - GRACE_MS)
        bucket.delete(each.key for each in old)

    def _staged(self) -> dict[str, Listed]:
        return {each.key.rpartition("/")[2]: each for each in self._bucket.list(STAGED)}

    def _ask_for_turn(self, last: str | None, needed_ms: int) -> str:
        """Asks other writers to pause, or a slow commit would lose to a quick stream for ever.

        This is only for fairness: commits are correct without it.
        """
        if last is None:
            self._after_others_turns()
        turn = f"{STAGED}/{_TURN}{uuid.uuid4().hex}-{MIN_TURN_MS + needed_ms}"
        self._bucket.put(turn, b"")
        self._bucket.delete([last] if last else [])
        return turn

    def _after_others_turns(self) -> Current:
        started = now_ms()
        for polls in count():
            current = self.recover()
            turns = [each for name, each in current.staged.items() if name.startswith(_TURN)]
            ends = [
                min(each.modified_ms + 1000, started) + int(each.key.rpartition("-")[2])
                for each in turns  # a store's clock gives whole seconds, and may be ahead
            ]
            if max(ends, default=0) < now_ms():
                break
            time.sleep(min(0.02 * (polls + 1), 0.5))
        self._bucket.delete(each.key for each in turns)
        return current
