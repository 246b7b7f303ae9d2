"""A node's replicas, kept in step with the metadata image.

Logs are recovered before the node joins. A directory is deleted only because of an image that
already shows this node's registration, so never on stale or foreign metadata.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterable, Iterator

from millweir.failure import MillweirError
from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.server.log import files
from millweir.server.log.config import LogConfig
from millweir.server.log.log import Log
from millweir.server.metadata.image import Changes, Topic
from millweir.server.metadata.settings import Settings
from millweir.server.metadata.settings.node import (
    LOG_RETENTION_CHECK_INTERVAL_MS,
    REPLICA_CHECKPOINT_INTERVAL_MS,
    REPLICA_LAG_TIME_MAX_MS,
)
from millweir.server.metadata.settings.transactions import PRODUCER_ID_EXPIRATION_MS
from millweir.server.metadata.topic_config import log_config
from millweir.server.pending import Pending
from millweir.server.ports import Disk
from millweir.server.replica import checkpoint
from millweir.server.replica.given_offsets import GivenOffsets
from millweir.server.replica.history import History
from millweir.server.replica.leadership import LAG_CHECKS
from millweir.server.replica.replica import Replica, ReplicaEnvironment
from millweir.server.replica.traffic import Traffic
from millweir.server.tasks import Every, Steps, Task, spawn

_log = logging.getLogger(__name__)

_DIRECTORY = re.compile(r"([A-Za-z0-9._-]+)-(0|[1-9][0-9]*)")
_FILE_WORK = 100
"""What a change to one log's files costs, in the units of `Steps`."""


class Replicas:
    def __init__(self, environment: ReplicaEnvironment, disk: Disk, settings: Settings) -> None:
        self._environment = environment
        self._disk = disk
        self._settings = settings
        self._replicas: dict[tuple[str, int], Replica] = {}
        self._unclaimed: dict[tuple[str, int], tuple[bytes, Log]] = {}
        """Logs recovered, with their topics' ids, that wait for the first image."""
        self._saved = checkpoint.load(disk)
        self._given = GivenOffsets(environment.clock, disk)
        self._saving: Pending[None] = Pending.of(None)
        self._role_listeners: dict[str, list[Callable[[Replica], object]]] = {}
        self._timers: list[Every] = []
        self._sweep: Task[None] | None = None
        self._to_delete: dict[tuple[str, int], Log] = {}
        """Logs that have left the node, and wait for their turn to be deleted."""
        self._deleting: Task[None] | None = None
        self.traffic: dict[str, Traffic] = {}
        self.history = History()
        """A node with a bucket replaces it before it starts."""

    def __iter__(self) -> Iterator[Replica]:
        return iter(list(self._replicas.values()))

    @property
    def _host_id(self) -> str:
        broker = self._environment.image.brokers.get(self._environment.id)
        return broker.host_id if broker else ""

    def get(self, topic: str, index: int) -> Replica | None:
        return self._replicas.get((topic, index))

    def by_id(self, topic_id: bytes, index: int) -> Replica | None:
        topic = self._environment.image.topics_by_id.get(topic_id)
        return self._replicas.get((topic.name, index)) if topic else None

    def leader(self, topic: str, index: int, current_epoch: int = -1) -> Replica:
        """The replica, if it leads; else Kafka's error for why not."""
        replica = self._replicas.get((topic, index))
        if replica is None:
            known = self._environment.image.topics.get(topic)
            if known is None or not 0 <= index < len(known.partitions):
                raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        if current_epoch != -1 or not replica.is_leader:
            replica.check_leader(current_epoch)
        return replica

    def on_role(self, topic: str, callback: Callable[[Replica], object]) -> None:
        """Call back when one of the topic's replicas starts a leader epoch or stops leading."""
        self._role_listeners.setdefault(topic, []).append(callback)

    def stored(self) -> dict[tuple[str, int], bytes]:
        """The partitions on disk, with their topics' ids.

        A directory without an id may be anyone's, so it is left alone unless the image names it.
        """
        return {
            (match[1], int(match[2])): topic_id
            for name in self._disk.names("")
            if (match := _DIRECTORY.fullmatch(name))
            and (topic_id := files.stored_topic_id(self._disk, name))
        }

    def recover(self, *, clean: bool) -> bool:
        """Open the logs on disk. Returns whether they hold all that was last known committed."""
        stored, ends = self.stored(), {}  # first, since it refuses a newer format
        files.sweep(self._disk)
        for (topic, index), topic_id in stored.items():
            log = self._open(topic, index, topic_id, LogConfig(), clean=clean)
            self._unclaimed[topic, index] = topic_id, log
            ends[log.directory] = log.end_offset
        return all(ends.get(name, 0) >= end for name, end in self._saved.partitions.items())

    def refuse_tiered(self) -> None:
        """For a node without a bucket, once its logs are recovered."""
        for _, log in self._unclaimed.values():
            if log.partition_start < log.start_offset:
                raise MillweirError(
                    f"offsets {log.partition_start} to {log.start_offset - 1} of {log.directory} "
                    "are only in the cluster's bucket; start with its remote.storage.url"
                )

    def start(self) -> None:
        clock, settings = self._environment.clock, self._settings
        self._timers = [
            Every(clock, settings[REPLICA_LAG_TIME_MAX_MS] / LAG_CHECKS, self._check_lag),
            Every(clock, settings[LOG_RETENTION_CHECK_INTERVAL_MS], self._maintain),
            Every(clock, settings[REPLICA_CHECKPOINT_INTERVAL_MS], self._checkpoint),
        ]

    async def close(self) -> None:
        """Resign, flush and close everything; the next `recover` may then be `clean`."""
        for timer in self._timers:
            timer.cancel()
        if self._sweep is not None:
            self._sweep.cancel()
        while self._to_delete:
            self._delete(*next(iter(self._to_delete)))
        replicas = list(self)
        self._announce(replicas, [replica for replica in replicas if replica.resign()])
        if not self._saving.done:
            await self._saving
        for flush in [replica.log.flush() for replica in replicas]:
            await flush
        for replica in replicas:
            replica.log.close()
        await self._given.close()
        checkpoint.save(self._disk, self._high_watermarks())

    def apply(self, changes: Changes) -> None:
        """Create and remove replicas, and give each its role."""
        image = self._environment.image
        self._remove_what_left(changes)
        assigned = [
            (topic, index)
            for topic_id, index in changes.partitions
            if (topic := image.topics_by_id.get(topic_id)) is not None
            and self._is_assigned(topic, index)
        ]
        configs = _Configs(self._settings)
        touched = {
            self.get(topic.name, index) or self._add(topic, index, configs.of(topic)): None
            for topic, index in assigned
        }
        if changes.settings or changes.configs:
            touched.update(dict.fromkeys(self._configured_by(changes)))
        new_roles = []
        for replica in touched:
            topic = image.topics_by_id[replica.topic_id]
            replica.log.configure(configs.of(topic))
            if replica.take_role(topic.partitions[replica.index]):
                new_roles.append(replica)
            self._given.follow(replica, self._host_id)
        self._announce(touched, new_roles)
        if changes.brokers:
            for replica in self:
                replica.review_isr()

    def _announce(self, touched: Iterable[Replica], new_roles: Iterable[Replica]) -> None:
        for replica in touched:
            replica.settle()
        for replica in new_roles:
            for callback in self._role_listeners.get(replica.topic, ()):
                callback(replica)

    def _configured_by(self, changes: Changes) -> Iterable[Replica]:
        if changes.settings:
            return self
        topics = (
            self._environment.image.topics_by_id.get(topic_id) for topic_id in changes.configs
        )
        return [replica for topic in topics if topic for replica in self._replicas_of(topic)]

    def _replicas_of(self, topic: Topic) -> list[Replica]:
        found = (self.get(topic.name, index) for index in range(len(topic.partitions)))
        return [replica for replica in found if replica and replica.topic_id == topic.id]

    def _is_assigned(self, topic: Topic, index: int) -> bool:
        return (
            index < len(topic.partitions)
            and self._environment.id in topic.partitions[index].replicas
        )

    def _remove_what_left(self, changes: Changes) -> None:
        image = self._environment.image
        removed = [r for topic in changes.deleted_topics for r in self._replicas_of(topic)]
        for topic_id, index in changes.partitions:
            topic = image.topics_by_id.get(topic_id)
            if topic is not None and not self._is_assigned(topic, index):
                replica = self.get(topic.name, index)
                if replica is not None and replica.topic_id == topic_id:
                    removed.append(replica)
        for deleted in changes.deleted_topics:
            self.traffic.pop(deleted.name, None)
        for replica in removed:
            del self._replicas[replica.topic, replica.index]
            self._given.forget(replica)
        self._announce(removed, [replica for replica in removed if replica.resign()])
        logs = {(replica.topic, replica.index): replica.log for replica in removed}
        for (name, index), (topic_id, _) in list(self._unclaimed.items()):
            topic = image.topics.get(name)
            if topic is not None and files.is_damaged_form(topic_id, topic.id):
                _log.warning("restoring the damaged topic id of %s-%d", name, index)
                files.restore_topic_id(self._disk, f"{name}-{index}", topic.id)
                self._unclaimed.pop((name, index))[1].close()
            elif topic is None or topic_id != topic.id or not self._is_assigned(topic, index):
                _, logs[name, index] = self._unclaimed.pop((name, index))
        self._to_delete |= logs
        if logs and (self._deleting is None or self._deleting.done):
            self._deleting = spawn(self._environment.clock, self._delete_in_steps())

    async def _delete_in_steps(self) -> None:
        steps = Steps(self._environment.clock)
        while self._to_delete:
            for key in list(self._to_delete):
                if (log := self._to_delete.get(key)) is not None:
                    self._delete(*key)
                    await steps.take(_FILE_WORK // 2 + len(log.contents.segments))

    def _delete(self, topic: str, index: int) -> None:
        if (log := self._to_delete.pop((topic, index), None)) is not None:
            _log.info("deleting %s-%d, which is no longer this node's", topic, index)
            log.delete()

    def _add(self, topic: Topic, index: int, config: LogConfig) -> Replica:
        self._delete(topic.name, index)
        if recovered := self._unclaimed.pop((topic.name, index), None):
            log = recovered[1]
        else:
            log = self._open(topic.name, index, topic.id, config, clean=False)
        is_saved = self._saved.topics.get(topic.name) == topic.id
        high_watermark = self._saved.partitions.get(log.directory, 0) if is_saved else 0
        replica = Replica(self._environment, topic.name, topic.id, index, log, high_watermark)
        lost_tail, bound = (
            log.contents.lost_tail,
            self._given.take_bound(topic.id, index, self._host_id),
        )
        replica.resume_offset = max(high_watermark, bound, lost_tail.end if lost_tail else 0)
        replica.traffic = self.traffic.setdefault(topic.name, replica.traffic)
        replica.history = self.history
        self._replicas[topic.name, index] = replica
        return replica

    def _open(
        self, topic: str, index: int, topic_id: bytes, config: LogConfig, *, clean: bool
    ) -> Log:
        clock, directory = self._environment.clock, f"{topic}-{index}"
        committed = self._given.committed(topic_id, index)
        return Log.open(
            self._disk,
            clock,
            directory,
            config,
            clean=clean,
            topic_id=topic_id,
            committed=committed,
        )

    def _check_lag(self) -> None:
        for replica in self:
            replica.check_lag()

    def _maintain(self) -> None:
        if self._sweep is None or self._sweep.done:
            self._sweep = spawn(self._environment.clock, self._maintain_all())

    async def _maintain_all(self) -> None:
        steps = Steps(self._environment.clock)
        for replica in self:
            log = replica.log
            if self.get(replica.topic, replica.index) is not replica:
                continue
            try:
                wrote = replica.maintain(self._settings[PRODUCER_ID_EXPIRATION_MS])
            except OSError as error:
                _log.error("can't apply retention to %s: %s", replica, error)
                wrote = True
            size = len(log.contents.segments) + len(log.producers) // 10
            await steps.take(1 + size + (_FILE_WORK if wrote else 0))

    def _high_watermarks(self) -> checkpoint.HighWatermarks:
        marks = checkpoint.HighWatermarks()
        for replica in self._replicas.values():
            if offset := max(replica.high_watermark, replica.resume_offset):
                marks.topics[replica.topic] = replica.topic_id
                marks.partitions[str(replica)] = offset
        return marks

    def _checkpoint(self) -> None:
        if not self._saving.done or (marks := self._high_watermarks()) == self._saved:
            return

        def write() -> None:
            try:
                checkpoint.save(self._disk, marks)
            except OSError as error:
                _log.error("can't save the high watermarks: %s", error)

        self._saved = marks
        self._saving = self._disk.run(write)


class _Configs:
    """Each topic's config, worked out once for all its partitions."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._known: dict[bytes, LogConfig] = {}

    def of(self, topic: Topic) -> LogConfig:
        if topic.id not in self._known:
            self._known[topic.id] = log_config(self._settings, topic)
        return self._known[topic.id]
