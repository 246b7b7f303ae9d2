"""A node's part in a backup point: it answers for its partitions, and holds compaction back.

Compaction may remove a record only for a later one that the newest point has too. So no log is
cleaned past that point's last stable offset, and none at all until the controller has said it.
"""

from __future__ import annotations

from msgspec.structs import replace

from millweir.history.point import EMPTY
from millweir.protocol.messages.backup import BackupPartition, BackupRequest, BackupStep
from millweir.server.metadata.image import Changes, PartitionKey
from millweir.server.node.environment import Environment
from millweir.server.node.history.service import HistoryService
from millweir.server.node.transactions.service import TransactionService
from millweir.server.replica.replica import Replica
from millweir.server.replica.replicas import Replicas
from millweir.server.transactions.hold import MarkerHold

LOST = -1
"""As the `end` of a partition that no longer has the records that the cut reached."""


class BackedUpPartitions:
    def __init__(
        self,
        env: Environment,
        replicas: Replicas,
        transactions: TransactionService,
        history: HistoryService,
    ) -> None:
        self.point_ms: int | None = None
        """The last time of which the newest point is known to hold everything."""
        self._image = env.image
        self._replicas = replicas
        self._coordinators = transactions.coordinators
        self._history = history
        self._hold = transactions.hold = MarkerHold(env.clock)
        self._cleanable: dict[PartitionKey, int] = {}

    def cleanable_end(self, replica: Replica) -> int:
        if replica.log.config.remote_log_copy_disable or self._history.tenancy.is_fenced:
            return replica.log.end_offset
        return self._cleanable.get((replica.topic_id, replica.index), 0)

    def on_image(self, changes: Changes) -> None:
        for topic in changes.deleted_topics:
            for index in range(len(topic.partitions)):
                self._cleanable.pop((topic.id, index), None)

    def answer(self, request: BackupRequest) -> list[BackupPartition]:
        controller, cut = self._image.controller, (request.controller, request.cut)
        if controller is None or controller.incarnation != request.controller:
            return []
        if request.token:
            self._history.tenancy.compare_token(request.token)
        led = [
            (asked, replica)
            for asked in request.partitions
            if (replica := self._replicas.by_id(asked.topic_id, asked.partition))
            and replica.is_leader
            and replica.leader_epoch == asked.leader_epoch
        ]
        match request.step:
            case BackupStep.HOLD:
                self._hold.begin(cut)
                # The end, since a producer goes on as soon as any of these records is committed.
                return [_reach(*each, each[1].log.end_offset) for each in led]
            case BackupStep.READ:
                current = (each for each in led if each[1].high_watermark_is_current)
                return [_reach(*each, each[1].high_watermark) for each in current]
            case BackupStep.RELEASE if self._hold.release(cut):
                return [asked for asked, _ in led]
            case BackupStep.LAST_COMMIT:
                return self._last_commits([asked for asked, _ in led], request.absent)
            case BackupStep.STORE:
                return [found for each in led if (found := self._store(*each))]
            case BackupStep.PUBLISHED:
                self.point_ms = request.time_ms if request.time_ms >= 0 else self.point_ms
                for each in request.partitions:
                    if each.topic_id in self._image.topics_by_id:
                        self._cleanable[each.topic_id, each.partition] = each.stable
        return []

    def _store(self, asked: BackupPartition, replica: Replica) -> BackupPartition | None:
        log, is_kept = replica.log, asked.end > replica.start_offset
        if asked.end > log.end_offset or (
            is_kept and log.epoch_at(asked.end - 1) != asked.last_epoch
        ):
            return replace(asked, end=LOST)
        stored_end = self._history.stored_end(replica)
        if asked.last_epoch == EMPTY and stored_end >= 0:
            # Known only once the log fits the manifest: it may be empty for having lost its disk.
            return asked
        if stored_end >= asked.end:
            # The start of a partition that is empty in the bucket may never be written there.
            figures = None if is_kept else self._history.figures(replica)
            return replace(asked, end=LOST) if figures and not figures.stored_bytes else asked
        self._history.want(replica, min(asked.end, replica.high_watermark))
        return None

    def _last_commits(
        self, coordinators: list[BackupPartition], absent: list[BackupPartition]
    ) -> list[BackupPartition]:
        topics = [self._image.topics_by_id.get(each.topic_id) for each in absent]
        if not all(topics):  # This node has yet to hear of one.
            return []
        places = {
            (topic.name, each.partition): place
            for place, (topic, each) in enumerate(zip(topics, absent, strict=True))
            if topic
        }
        answers = []
        for asked in coordinators:
            if (machine := self._coordinators.loaded(asked.partition)) is not None:
                commits = machine.last_commits
                found = ((commits[each], places[each]) for each in commits.keys() & places.keys())
                offset, place = max(found, default=(-1, 0))
                answers.append(replace(asked, end=offset, stable=place))
        return answers


def _reach(asked: BackupPartition, replica: Replica, end: int) -> BackupPartition:
    stable, last_epoch = replica.last_stable_offset, replica.log.epoch_at(end - 1)
    if end <= replica.start_offset:
        last_epoch = EMPTY
    return replace(asked, end=end, stable=stable, last_epoch=last_epoch)
