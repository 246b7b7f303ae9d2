"""The records that a group worker holds, and the threads that handle them.

Records with the same key in a partition run one after another, in offset order. Otherwise the
oldest goes first. A partition's position never passes a record that has not been collected.
"""

import heapq
import itertools
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from millweir.apps.handling import Effects
from millweir.apps.message import Abandoned, IncomingRecord

PartitionKey: TypeAlias = tuple[str, int]

_MAX_BYTES = 64 * 2**20


@dataclass(eq=False)
class Job:
    record: IncomingRecord
    queue: "PartitionQueue"
    turn: int
    effects: Effects | None = None

    def __lt__(self, other: "Job") -> bool:
        return self.turn < other.turn

    @property
    def size(self) -> int:
        return len(self.record.key or b"") + len(self.record.value or b"")


@dataclass(eq=False)
class PartitionQueue:
    """One assigned partition's jobs. No job above `limit` may start."""

    jobs: dict[int, Job] = field(default_factory=dict)
    by_key: dict[bytes, deque[Job]] = field(default_factory=dict)
    leaving: threading.Event = field(default_factory=threading.Event)
    end: int = 0
    furthest_started: int = -1
    limit: float = math.inf
    running: int = 0


class Backlog:
    """With `in_order`, a finished job is collected only after all before it in its partition."""

    def __init__(
        self, name: str, run: Callable[[Job], Effects], threads: int, capacity: int, in_order: bool
    ) -> None:
        self.failure: BaseException | None = None
        self._run = run
        self._capacity = capacity
        self._in_order = in_order
        self._queues: dict[PartitionKey, PartitionQueue] = {}
        self._ready: list[Job] = []
        self._turns = itertools.count()
        self._count = self._bytes = self._finished = 0
        self._closed = False
        lock = threading.Lock()
        self._work, self._progress = threading.Condition(lock), threading.Condition(lock)
        for number in range(threads):
            threading.Thread(target=self._serve, name=f"{name}-{number}", daemon=True).start()

    def __len__(self) -> int:
        return self._count

    def room(self, arriving_bytes: int = 0) -> int:
        return max(self._capacity - self._count, 0) * (self._bytes + arriving_bytes < _MAX_BYTES)

    def add(self, records: Iterable[IncomingRecord]) -> None:
        with self._work:
            for record in records:
                place = record.topic, record.partition
                queue = self._queues.get(place) or self._queues.setdefault(place, PartitionQueue())
                if record.offset in queue.jobs:
                    continue
                job = queue.jobs[record.offset] = Job(record, queue, next(self._turns))
                queue.end = record.offset + 1
                self._count += 1
                self._bytes += job.size
                if record.key is not None:
                    same_key = queue.by_key.setdefault(record.key, deque())
                    same_key.append(job)
                    if len(same_key) > 1:
                        continue
                self._offer(job)

    def reached(self, place: PartitionKey, end: int) -> None:
        """The partition holds nothing more before `end`, but transaction markers perhaps."""
        with self._work:
            queue = self._queues.setdefault(place, PartitionQueue())
            queue.end = max(queue.end, end)

    def await_progress(self, timeout_s: float) -> None:
        """Returns early only if no job is left to wait for."""
        with self._progress:
            self._progress.wait_for(lambda: self._finished == self._count, timeout_s)

    def collect(self) -> tuple[list[Job], dict[PartitionKey, int]]:
        """Takes the finished jobs out, and says where each partition's unfinished work begins."""
        collected = []
        with self._work:
            for queue in self._queues.values() if self._finished else ():
                pick = itertools.takewhile if self._in_order else filter
                for job in list(pick(lambda job: job.effects is not None, queue.jobs.values())):
                    self._remove(job)
                    collected.append(job)
            return collected, {
                place: next(iter(queue.jobs), queue.end) for place, queue in self._queues.items()
            }

    def wind_down(self, places: Iterable[PartitionKey], *, finish: str, timeout_s: float) -> bool:
        """Whether these partitions' jobs ended in time. `finish` says which waiting jobs run.

        With "gaps", those run that lie before one that has started, so that the position can cover
        all the work that was done and none of it is repeated.
        """
        with self._progress:
            queues = {self._queues[place] for place in places if place in self._queues}
            for queue in queues:
                limits = {"all": math.inf, "gaps": queue.furthest_started, "none": -1}
                queue.limit = min(queue.limit, limits[finish])
                if finish != "all":
                    queue.leaving.set()

            def at_rest() -> bool:
                waiting = (job for job in self._ready if job.record.offset <= job.queue.limit)
                busy = any(queue.running for queue in queues)
                return not busy and not any(job.queue in queues for job in waiting)

            return self._progress.wait_for(at_rest, timeout_s)

    def drop(self, places: Iterable[PartitionKey]) -> None:
        with self._work:
            for queue in filter(None, (self._queues.pop(place, None) for place in places)):
                queue.limit = -1
                queue.leaving.set()
                for job in list(queue.jobs.values()):
                    self._remove(job)

    def close(self) -> None:
        self.drop(list(self._queues))
        with self._work:
            self._closed = True
            self._work.notify_all()

    def _offer(self, job: Job) -> None:
        heapq.heappush(self._ready, job)
        self._work.notify()

    def _remove(self, job: Job) -> None:
        del job.queue.jobs[job.record.offset]
        self._count -= 1
        self._bytes -= job.size
        self._finished -= job.effects is not None

    def _serve(self) -> None:
        while job := self._next():
            effects = None
            try:
                effects = self._run(job)
            except Abandoned:
                pass
            except BaseException as error:
                self.failure = self.failure or error
            self._finish(job, effects)

    def _next(self) -> Job | None:
        with self._work:
            while not self._closed:
                if not self._ready:
                    self._work.wait()
                    continue
                job = heapq.heappop(self._ready)
                if job.record.offset <= job.queue.limit:
                    job.queue.running += 1
                    job.queue.furthest_started = max(job.queue.furthest_started, job.record.offset)
                    return job
            return None

    def _finish(self, job: Job, effects: Effects | None) -> None:
        queue, key = job.queue, job.record.key
        with self._work:
            queue.running -= 1
            if effects is None:
                queue.limit = min(queue.limit, job.record.offset)
            elif job.record.offset in queue.jobs:
                job.effects = effects
                self._finished += 1
                if key is not None:
                    queue.by_key[key].popleft()
                    if queue.by_key[key]:
                        self._offer(queue.by_key[key][0])
                    else:
                        del queue.by_key[key]
            if not queue.running:
                self._progress.notify_all()
