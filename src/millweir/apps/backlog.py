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

from millweir.apps.handling import Effects, Interrupted
from millweir.apps.message import Incoming

Place: TypeAlias = tuple[str, int]

_MAX_BYTES = 64 * 2**20


@dataclass(eq=False)
class Job:
    record: Incoming
    line: "Line"
    turn: int
    effects: Effects | None = None

    def __lt__(self, other: "Job") -> bool:
        return self.turn < other.turn

    @property
    def size(self) -> int:
        return len(self.record.key or b"") + len(self.record.value or b"")


@dataclass(eq=False)
class Line:
    """One partition, for as long as it is ours. No job above `limit` may start."""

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
        self._lines: dict[Place, Line] = {}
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

    def add(self, records: Iterable[Incoming]) -> None:
        with self._work:
            for record in records:
                place = record.topic, record.partition
                line = self._lines.get(place) or self._lines.setdefault(place, Line())
                if record.offset in line.jobs:
                    continue
                job = line.jobs[record.offset] = Job(record, line, next(self._turns))
                line.end = record.offset + 1
                self._count += 1
                self._bytes += job.size
                if record.key is not None:
                    same_key = line.by_key.setdefault(record.key, deque())
                    same_key.append(job)
                    if len(same_key) > 1:
                        continue
                self._offer(job)

    def reached(self, place: Place, end: int) -> None:
        """The partition holds nothing more before `end`, but transaction markers perhaps."""
        with self._work:
            line = self._lines.setdefault(place, Line())
            line.end = max(line.end, end)

    def await_progress(self, timeout_s: float) -> None:
        """Returns early only if no job is left to wait for."""
        with self._progress:
            self._progress.wait_for(lambda: self._finished == self._count, timeout_s)

    def collect(self) -> tuple[list[Job], dict[Place, int]]:
        """Takes the finished jobs out, and says where each partition's unfinished work begins."""
        collected = []
        with self._work:
            for line in self._lines.values() if self._finished else ():
                pick = itertools.takewhile if self._in_order else filter
                for job in list(pick(lambda job: job.effects is not None, line.jobs.values())):
                    self._remove(job)
                    collected.append(job)
            return collected, {
                place: next(iter(line.jobs), line.end) for place, line in self._lines.items()
            }

    def wind_down(self, places: Iterable[Place], *, finish: str, timeout_s: float) -> bool:
        """Whether these partitions came to rest in time. `finish` says which waiting jobs run.

        With "gaps", those run that lie before one that has started, so that the position can cover
        all the work that was done and none of it is repeated.
        """
        with self._progress:
            lines = {self._lines[place] for place in places if place in self._lines}
            for line in lines:
                limits = {"all": math.inf, "gaps": line.furthest_started, "none": -1}
                line.limit = min(line.limit, limits[finish])
                if finish != "all":
                    line.leaving.set()

            def at_rest() -> bool:
                waiting = (job for job in self._ready if job.record.offset <= job.line.limit)
                busy = any(line.running for line in lines)
                return not busy and not any(job.line in lines for job in waiting)

            return self._progress.wait_for(at_rest, timeout_s)

    def drop(self, places: Iterable[Place]) -> None:
        with self._work:
            for line in filter(None, (self._lines.pop(place, None) for place in places)):
                line.limit = -1
                line.leaving.set()
                for job in list(line.jobs.values()):
                    self._remove(job)

    def close(self) -> None:
        self.drop(list(self._lines))
        with self._work:
            self._closed = True
            self._work.notify_all()

    def _offer(self, job: Job) -> None:
        heapq.heappush(self._ready, job)
        self._work.notify()

    def _remove(self, job: Job) -> None:
        del job.line.jobs[job.record.offset]
        self._count -= 1
        self._bytes -= job.size
        self._finished -= job.effects is not None

    def _serve(self) -> None:
        while job := self._next():
            effects = None
            try:
                effects = self._run(job)
            except Interrupted:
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
                if job.record.offset <= job.line.limit:
                    job.line.running += 1
                    job.line.furthest_started = max(job.line.furthest_started, job.record.offset)
                    return job
            return None

    def _finish(self, job: Job, effects: Effects | None) -> None:
        line, key = job.line, job.record.key
        with self._work:
            line.running -= 1
            if effects is None:
                line.limit = min(line.limit, job.record.offset)
            elif job.record.offset in line.jobs:
                job.effects = effects
                self._finished += 1
                if key is not None:
                    line.by_key[key].popleft()
                    if line.by_key[key]:
                        self._offer(line.by_key[key][0])
                    else:
                        del line.by_key[key]
            if not line.running:
                self._progress.notify_all()
