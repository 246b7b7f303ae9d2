"""Coordinator: a state machine whose durable state is one partition of an internal topic.

The group and transaction coordinators implement `CoordinatorState`, and the node's coordinator
runtime runs them. Each follows one rule: write first, then change memory. A refused write then
leaves nothing to undo.

A coordinator may act on what it wrote at once, since no reply leaves before all earlier writes are
committed, and its memory is thrown away if they never are.

Each state machine's module opens with its transitions and its invariants, and asserts the cheap
ones by name. An assertion is for our own mistakes: a client's mistake raises `KafkaError`, and
stored records are loaded without assertions, so that one can never keep a node from starting.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple, Protocol, TypeVar

from millweir.protocol.errors import KafkaError
from millweir.protocol.names import SINK_PREFIX
from millweir.server.tasks import MAX_STEP_WORK

T = TypeVar("T")

NO_PRODUCER = -1
MAX_WRITE_BYTES = 16 * 1024 * 1024
"""The limit for the records of one write, whatever the topic's `max.message.bytes`."""
RETRY_MS = 500
WARNING_INTERVAL_MS = 10_000


class CoordinatorRecord(NamedTuple):
    """One record of an internal topic. A value of None deletes the key."""

    key: bytes
    value: bytes | None


class ProducerIdAndEpoch(NamedTuple):
    id: int
    epoch: int


class Journal(Protocol):
    """A coordinator's partition, clock and timers. They all end when it is unloaded."""

    @property
    def partition(self) -> int: ...

    @property
    def epoch(self) -> int:
        """The partition's leader epoch, which Kafka calls the coordinator epoch."""

    def wall_ms(self) -> int: ...

    def monotonic_ms(self) -> float: ...

    def write(
        self, entries: Sequence[CoordinatorRecord], producer: ProducerIdAndEpoch | None = None
    ) -> int:
        """Append all the records as one batch, inside `producer`'s transaction if one is given.

        Returns the first one's offset. Raises `KafkaError`, with the code that a coordinator's
        client should see, if nothing was written. The records are not replayed to the writer.
        """

    def after_commit(self, action: Callable[[], object]) -> None:
        """Act on a later turn, once all that was written so far is committed."""

    def schedule(self, key: Hashable, delay_ms: float, action: Callable[[], object]) -> None:
        """Act after the delay, in place of the timer with the same key.

        If this or an `after_commit` action raises `KafkaError`, it is tried again a little later.
        """

    def cancel(self, key: Hashable) -> None: ...

    def compute(self, job: Callable[[], T], action: Callable[[T], object]) -> None:
        """Run a job on a thread, where it must not touch the coordinator; act on its result."""


class CoordinatorState(Protocol):
    def replay(self, entry: CoordinatorRecord, offset: int, producer_id: int) -> None:
        """Apply a stored record while loading. Outside a transaction the id is `NO_PRODUCER`.

        Compaction may have removed any record that a later one overwrote. Raises `MillweirError`
        for a format that is newer than this program.
        """

    def replay_marker(self, producer_id: int, commit: bool) -> None:
        """End the producer's transaction, while loading or afterwards."""

    def on_loaded(self) -> None:
        """Everything is replayed and committed: start timers. Nothing is written before this."""


def work_in_steps(journal: Journal, key: Hashable, begin: Callable[[], Iterator[int]]) -> None:
    """Run a generator that yields the work that it has done, in the units of `tasks.Steps`.

    The first step is taken now and the others on later turns, under the timer `key`. Any state may
    change at a `yield`. After a refused write the work begins again, a little later.
    """

    def step(work: Iterator[int]) -> None:
        done = 0
        try:
            for units in work:
                done += units
                if done >= MAX_STEP_WORK:
                    return journal.schedule(key, 0, partial(step, work))
        except KafkaError:
            journal.schedule(key, RETRY_MS, lambda: step(begin()))

    journal.cancel(key)
    step(begin())


@lru_cache(maxsize=256)
def partition_for(key: str, partitions: int) -> int:
    """The partition that owns a key: Kafka's choice, which rests on Java's `String.hashCode`."""
    if key.startswith(SINK_PREFIX):
        key = key[: key.rfind("/") + 1]
    units = key.encode("utf-16-be", "surrogatepass")
    code = 0
    for high, low in zip(units[::2], units[1::2], strict=True):
        code = (31 * code + (high << 8 | low)) & 0xFFFFFFFF
    magnitude = code if code < 1 << 31 else (1 << 32) - code
    # The most negative integer has no magnitude in Java, and Kafka takes 0 for it.
    return (magnitude & 0x7FFFFFFF) % partitions
