"""A sink with `topic_pattern`: it keeps each matching topic as a table, as a sink of its own would.

Topics take turns on a few threads. A turn opens the table, copies for a while and lets go of
everything but the position, so memory does not grow with the number of topics. A turn that fails
is tried again with back-off, and concerns no other topic.

Only the connector's own thread writes to the ledger, after a turn. That may be late, since each
table stores its position with its rows.
"""

from __future__ import annotations

import dataclasses
import logging
import re
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from queue import SimpleQueue

from millweir.backoff import delay_after
from millweir.client.admin.configs import read_configs
from millweir.client.cluster import Cluster
from millweir.client.librdkafka import describe
from millweir.client.ranges import offsets
from millweir.client.ranges.offsets import Offsets, TopicIdPartition
from millweir.connectors.connector import Context
from millweir.connectors.sinks.position import SinkPosition, for_ledger, part_of
from millweir.connectors.sinks.run import Clients, connected, explained, lag_publisher, start_copier
from millweir.connectors.sinks.settings import SinkSettings
from millweir.connectors.sinks.topic import SinkTopic
from millweir.connectors.writer import TransactionalWriter
from millweir.failure import MillweirError
from millweir.protocol.configs import Resource
from millweir.protocol.names import DEAD_LETTER_SOURCES, DEAD_LETTERS_ENABLE

_log = logging.getLogger(__name__)

MAX_TURNS = 4
"""At one time. Each holds one backlog."""
_MAX_FAILING_TURNS = 2
"""A store that does not answer holds a turn for a minute, so some are kept for healthy topics."""
_TURN_S = 10.0
_TICK_S = 0.05
_REPORT_S = 0.5
_IDLE_TURNS = 12
"""An idle topic's table is opened only this rarely, for new columns that no record has brought."""
_FIRST_DELAY_S = 0.5
_MAX_DELAY_S = 60.0
_MAX_CAUSES = 5


@dataclass
class _Copy:
    """All that is kept of a topic between its turns. Only its turn changes it meanwhile."""

    topic: str
    position: SinkPosition | None
    due: float = 0.0
    idle_turns: int = _IDLE_TURNS
    records: int = 0
    failures: int = 0
    problem: str | None = None


def copy_matching(sink: SinkSettings, context: Context) -> None:
    with ExitStack() as stack:
        writer = stack.enter_context(TransactionalWriter(context))
        cluster = stack.enter_context(connected(sink, context)).cluster
        free: SimpleQueue[Clients] = SimpleQueue()
        for _ in range(MAX_TURNS):
            free.put(stack.enter_context(connected(sink, context)))
        pool = stack.enter_context(ThreadPoolExecutor(MAX_TURNS, context.name))
        turns = _Turns(sink, context, free, may_be_lost=bool(writer.expired_before_ms()))
        stack.callback(turns.ending.set)
        _Schedule(sink, context, writer, pool, turns).run(cluster)


class MatchingTopics:
    """The topics that a pattern copies: no internal ones, and none that take dead letters."""

    def __init__(self, sink: SinkSettings) -> None:
        self._pattern = re.compile(sink.topic_pattern or "")
        self._own_letters = sink.dead_letter_topic
        self._takes_letters: dict[object, bool] = {}

    def now(self, cluster: Cluster) -> dict[str, list[TopicIdPartition]]:
        found, known = {}, self._takes_letters
        self._takes_letters = {}
        for topic in cluster.metadata().topics:
            name, id = topic.name or "", topic.topic_id
            if name.startswith("_") or name == self._own_letters:
                continue
            if self._pattern.fullmatch(name):
                if (name, id) not in known:
                    known[name, id] = _takes_letters(cluster, name)
                self._takes_letters[name, id] = known[name, id]
                if not known[name, id]:
                    indexes = (each.partition_index for each in topic.partitions)
                    found[name] = [TopicIdPartition(name, index, id) for index in indexes]
        return dict(sorted(found.items()))


def _takes_letters(cluster: Cluster, topic: str) -> bool:
    own = read_configs(cluster, Resource.TOPIC, topic) or {}
    return bool(own.get(DEAD_LETTER_SOURCES)) or own.get(DEAD_LETTERS_ENABLE) == "true"


class _Turns:
    """Runs on the pool's threads."""

    def __init__(
        self, sink: SinkSettings, context: Context, free: SimpleQueue[Clients], *, may_be_lost: bool
    ) -> None:
        self.ending = threading.Event()
        self._sink = sink
        self._context = dataclasses.replace(context, stopping=self.ending)
        self._free = free
        self._may_be_lost = may_be_lost

    def take(self, copy: _Copy) -> None:
        name, clients = self._context.name, self._free.get()
        start_over = (
            f"move this topic's table away, and run `millweir connector remove {name}` and then"
            " `resume`, after which the other tables go on from where they are"
        )
        try:
            with explained(start_over):
                pause_s = self._copy(copy, clients)
            copy.failures, copy.problem = 0, None
        except Exception as error:
            copy.failures, copy.idle_turns = copy.failures + 1, _IDLE_TURNS
            copy.problem = " ".join(describe(error).split()) or type(error).__name__
            pause_s = delay_after(copy.failures, _FIRST_DELAY_S, _MAX_DELAY_S)
            _log.error(
                "%s failed at %s, and tries it again in %g s: %s",
                *(name, copy.topic, pause_s, copy.problem),
                exc_info=not isinstance(error, MillweirError | OSError),
            )
        finally:
            self._free.put(clients)
        copy.due = time.monotonic() + pause_s

    def _copy(self, copy: _Copy, clients: Clients) -> float:
        """Returns how long the next turn can wait."""
        sink, deadline = self._sink.for_topic(copy.topic), time.monotonic() + _TURN_S
        if copy.position is not None and copy.idle_turns < _IDLE_TURNS:
            done = offsets.decode(copy.position.done)
            if SinkTopic(clients.cluster, copy.topic, clients.fetching).latest(done) == done:
                copy.idle_turns += 1
                return sink.pause_s(has_written=False)
        copy.idle_turns = 0
        copier = start_copier(
            sink, self._context, clients, copy.position, copy.topic, may_be_lost=self._may_be_lost
        )
        copy.position = for_ledger(copier.position)
        while not self.ending.is_set():
            count, has_more = copier.copy_one_batch()
            copy.position, copy.records = for_ledger(copier.position), copy.records + count
            if not has_more:
                return sink.pause_s(has_written=count > 0)
            if count and time.monotonic() > deadline:
                break
        return 0


class _Schedule:
    """Runs on the connector's thread: it finds topics, hands out turns, and says how they went."""

    def __init__(
        self,
        sink: SinkSettings,
        context: Context,
        writer: TransactionalWriter,
        pool: ThreadPoolExecutor,
        turns: _Turns,
    ) -> None:
        self._sink = sink
        self._context = context
        self._writer = writer
        self._pool = pool
        self._turns = turns
        self._lag = lag_publisher(context)
        self._stored = writer.positions(SinkPosition)
        self._copies: dict[str, _Copy] = {}
        self._partitions: list[TopicIdPartition] = []
        self._running: dict[str, Future[None]] = {}
        self._reported: dict[str, int] = {}
        self._has_news = threading.Event()

    def run(self, cluster: Cluster) -> None:
        matching, look_at, report_at = MatchingTopics(self._sink), 0.0, 0.0
        while not self._context.stopping.is_set():
            self._has_news.clear()
            for topic in [topic for topic, turn in self._running.items() if turn.done()]:
                self._running.pop(topic).result()
            if time.monotonic() >= look_at:
                self._follow(matching.now(cluster))
                look_at = time.monotonic() + self._sink.pause_s(has_written=False)
            self._hand_out_turns()
            if time.monotonic() >= report_at:
                self._report()
                report_at = time.monotonic() + _REPORT_S
            self._has_news.wait(_TICK_S)
        self._turns.ending.set()
        self._pool.shutdown()
        self._report()

    def _follow(self, found: dict[str, list[TopicIdPartition]]) -> None:
        self._partitions = [partition for own in found.values() for partition in own]
        for topic in found.keys() - self._copies.keys():
            self._copies[topic] = _Copy(topic, self._stored.get(part_of(topic)))
        for topic in self._copies.keys() - found.keys() - self._running.keys():
            self._report()
            _log.warning("%s: the topic %s is gone, and its table stays", self._context.name, topic)
            del self._copies[topic]
            self._reported.pop(topic, None)

    def _hand_out_turns(self) -> None:
        """To those that have waited longest."""
        now = time.monotonic()
        failing = sum(self._copies[topic].failures > 0 for topic in self._running)
        due = (c for c in self._copies.values() if c.due <= now and c.topic not in self._running)
        for copy in sorted(due, key=lambda each: each.due):
            if len(self._running) == MAX_TURNS:
                return
            failing += copy.failures > 0
            if not copy.failures or failing <= _MAX_FAILING_TURNS:
                self._running[copy.topic] = turn = self._pool.submit(self._turns.take, copy)
                turn.add_done_callback(lambda _: self._has_news.set())

    def _report(self) -> None:
        context, copies = self._context, self._copies
        counts = {topic: copy.records for topic, copy in copies.items()}
        reached = {part_of(topic): at for topic, copy in copies.items() if (at := copy.position)}
        if moved := {part: at for part, at in reached.items() if at != self._stored.get(part)}:
            self._writer.commit(moved)
            self._stored |= moved
        done: Offsets = {}
        for position in reached.values():
            done |= offsets.decode(position.done)
        self._lag.reached({each: done.get(each, 0) for each in self._partitions})
        problems = {topic: cause for topic, copy in copies.items() if (cause := copy.problem)}
        context.topics = (*sorted(copies), *self._sink.topics(context.name))
        context.dead_letters = sum(each.dead_letters for each in self._stored.values())
        context.is_failing = bool(problems)
        context.report(self._detail(problems), sum(counts.values()) - sum(self._reported.values()))
        self._reported = counts

    def _detail(self, problems: dict[str, str]) -> str:
        total, pattern = len(self._copies), self._sink.topic_pattern
        if not problems:
            return f"copying {total} {'topic' if total == 1 else 'topics'} matching {pattern}"
        causes = [f"{topic}: {problems[topic]}" for topic in sorted(problems)[:_MAX_CAUSES]]
        return f"copying {total - len(problems)} of {total} topics; failing at {' | '.join(causes)}"
