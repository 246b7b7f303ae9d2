"""The group service: a coordinator for each partition of `__consumer_offsets` that is led here."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.names import OFFSETS_TOPIC
from millweir.server.coordination import ProducerIdAndEpoch
from millweir.server.groups.context import Client
from millweir.server.groups.coordinator import GroupCoordinator
from millweir.server.metadata.image import Changes
from millweir.server.node.call import Call
from millweir.server.node.coordinators import Coordinators
from millweir.server.node.environment import Environment
from millweir.server.node.service import Service
from millweir.server.pending import Pending
from millweir.server.replica.replicas import Replicas

T = TypeVar("T")

MAX_CLIENT_ID = 8000
"""In characters, so that it fits a stored string whatever they are."""


class GroupService(Service):
    def __init__(self, env: Environment, replicas: Replicas) -> None:
        self._env = env
        self.coordinators = Coordinators(
            env, replicas, OFFSETS_TOPIC, lambda journal: GroupCoordinator(journal, env)
        )
        self._topic_sizes: dict[bytes, int] = {}

    def start(self) -> None:
        self.coordinators.start()

    def stop(self) -> None:
        self.coordinators.stop()

    def on_image(self, changes: Changes) -> None:
        deleted = bool(changes.deleted_topics)
        for topic in changes.deleted_topics:
            self._topic_sizes.pop(topic.id, None)
        topics = self._env.image.topics_by_id
        # Most changes to partitions are elections, which no assignment depends on.
        grown = {
            topic_id: len(topics[topic_id].partitions)
            for topic_id, index in changes.partitions
            if index >= self._topic_sizes.get(topic_id, 0)
        }
        self._topic_sizes.update(grown)
        if grown or deleted:
            self.coordinators.notify(lambda machine: machine.on_topics_changed(deleted=deleted))
        if changes.acls or changes.acl_records:
            self.coordinators.notify(GroupCoordinator.on_acls_changed)

    def ask(
        self,
        group_id: str,
        operation: Callable[[GroupCoordinator], T | Pending[T]],
        refuse: Callable[[KafkaError], T],
    ) -> Pending[T]:
        """Run an operation on the group's coordinator. `refuse` turns an error into a result."""
        asked = self.coordinators.run(group_id, operation)
        if asked.done and asked.error is None:
            return asked
        answer: Pending[T] = Pending()

        def settle(_: object) -> None:
            if isinstance(asked.error, KafkaError):
                answer.resolve(refuse(asked.error))
            else:
                answer.follow(asked)

        asked.then(settle)
        return answer

    def write_marker(
        self,
        partition_index: int,
        producer_id: int,
        producer_epoch: int,
        coordinator_epoch: int,
        commit: bool,
    ) -> Pending[ErrorCode]:
        """End a transaction in one partition. The code is one for a WriteTxnMarkers response."""
        producer = ProducerIdAndEpoch(producer_id, producer_epoch)
        written = self.coordinators.write_marker(
            partition_index, producer, coordinator_epoch, commit
        )
        code: Pending[ErrorCode] = Pending()
        written.then(lambda _: code.resolve(_marker_code(written.error)))
        return code


def _marker_code(error: BaseException | None) -> ErrorCode:
    if not isinstance(error, KafkaError):
        return ErrorCode.NONE if error is None else ErrorCode.UNKNOWN_SERVER_ERROR
    if error.code in (
        ErrorCode.NOT_COORDINATOR,
        ErrorCode.COORDINATOR_NOT_AVAILABLE,
        ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
    ):
        return ErrorCode.NOT_LEADER_OR_FOLLOWER
    return error.code


def client_of(call: Call) -> Client:
    # Kafka shows an address as Java prints it, and tools expect the slash.
    host = f"/{call.client_host}"
    return Client(
        call.client_id[:MAX_CLIENT_ID], host, call.version, call.connection.topic_filter()
    )
