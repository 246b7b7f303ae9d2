"""The coordinators of one internal topic: a runtime for each partition that this node leads.

A runtime lives for one leader epoch. Every result here may fail with a `KafkaError` that is fit for
the client: NOT_COORDINATOR, COORDINATOR_LOAD_IN_PROGRESS, COORDINATOR_NOT_AVAILABLE, or whatever
the operation raised.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.server.coordination import (
    RETRY_MS,
    CoordinatorState,
    Journal,
    ProducerIdAndEpoch,
    partition_for,
)
from millweir.server.node.coordinator_runtime import CoordinatorRuntime
from millweir.server.node.environment import Environment
from millweir.server.pending import Pending
from millweir.server.replica.replica import Replica
from millweir.server.replica.replicas import Replicas

M = TypeVar("M", bound=CoordinatorState)
T = TypeVar("T")


class Coordinators(Generic[M]):
    def __init__(
        self, env: Environment, replicas: Replicas, topic: str, build: Callable[[Journal], M]
    ) -> None:
        self._env = env
        self._replicas = replicas
        self._topic = topic
        self._build = build
        self._runtimes: dict[int, CoordinatorRuntime[M]] = {}
        self._stopped = False

    def start(self) -> None:
        self._replicas.on_role(self._topic, self._follow_role)
        for replica in list(self._replicas):
            if replica.topic == self._topic:
                self._follow_role(replica)

    def stop(self) -> None:
        self._stopped = True
        while self._runtimes:
            self._runtimes.popitem()[1].close()

    @property
    def partitions(self) -> list[int]:
        """Those that this node leads, loaded or not."""
        return sorted(self._runtimes)

    def is_loading(self, partition: int) -> bool:
        runtime = self._runtimes.get(partition)
        return runtime is not None and not runtime.loaded

    def loaded(self, partition: int) -> M | None:
        """The partition's machine, for reading only. It may hold what is not yet committed."""
        runtime = self._runtimes.get(partition)
        return runtime.machine if runtime and runtime.loaded and not runtime.closed else None

    def partition_for(self, key: str) -> int:
        """The key's partition, or -1 while the topic does not exist."""
        topic = self._env.image.topics.get(self._topic)
        return -1 if topic is None else partition_for(key, len(topic.partitions))

    def at_rest(self, key: str) -> M | None:
        """The key's machine, for reading only, if it is here and holds nothing uncommitted."""
        runtime = self._runtimes.get(self.partition_for(key))
        return runtime.machine if runtime is not None and runtime.is_at_rest else None

    def run(self, key: str, operation: Callable[[M], T | Pending[T]]) -> Pending[T]:
        """Run an operation on the key's machine. It may answer later, by returning a `Pending`."""
        return self.run_on(self.partition_for(key), operation)

    def run_on(self, partition: int, operation: Callable[[M], T | Pending[T]]) -> Pending[T]:
        runtime = self._runtimes.get(partition)
        return _not_coordinator() if runtime is None else runtime.run(operation)

    def run_all(self, operation: Callable[[M], T | Pending[T]]) -> list[Pending[T]]:
        return [self.run_on(partition, operation) for partition in self.partitions]

    def notify(self, operation: Callable[[M], None]) -> None:
        """Tell the loaded machines of an event. The others must catch up in `on_loaded`."""
        for runtime in list(self._runtimes.values()):
            if runtime.loaded:
                runtime.run(operation)

    def write_marker(
        self, partition: int, producer: ProducerIdAndEpoch, coordinator_epoch: int, commit: bool
    ) -> Pending[None]:
        runtime = self._runtimes.get(partition)
        if runtime is None:
            return _not_coordinator()
        return runtime.run(lambda _: runtime.write_marker(producer, coordinator_epoch, commit))

    def _follow_role(self, replica: Replica) -> None:
        old = self._runtimes.get(replica.index)
        if old is not None:
            if old.replica is replica and replica.is_leader and old.epoch == replica.leader_epoch:
                return
            del self._runtimes[replica.index]
        if replica.is_leader and not self._stopped:
            runtime = CoordinatorRuntime(
                self._env.clock, self._env.disk, replica, self._build, self._on_broken
            )
            self._runtimes[replica.index] = runtime
            runtime.load()
        if old is not None:
            old.close()

    def _on_broken(self, runtime: CoordinatorRuntime[M]) -> None:
        self._env.clock.call_later(RETRY_MS, partial(self._reload, runtime))

    def _reload(self, runtime: CoordinatorRuntime[M]) -> None:
        if self._runtimes.get(runtime.partition) is runtime:
            del self._runtimes[runtime.partition]
            if self._replicas.get(self._topic, runtime.partition) is runtime.replica:
                self._follow_role(runtime.replica)


def _not_coordinator() -> Pending[T]:
    refused: Pending[T] = Pending()
    refused.fail(KafkaError(ErrorCode.NOT_COORDINATOR))
    return refused
