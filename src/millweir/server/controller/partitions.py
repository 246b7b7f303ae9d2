"""Partition state: who leads, and who is trusted to hold its records (KIP-903, KIP-966).

A replica is in at most one of the ISR, the ELR (eligible leader replicas) and `last_known`:

    any ──catches up, or is elected──> ISR ──lags or is fenced──> none, or
                                        └──the same, and the ISR falls below `min_isr`──> ELR
    ELR ──restarts uncleanly──> last_known          ELR ──the ISR is large enough again──> none

Invariants:
- THE_ISR_HOLDS_WHAT_IS_COMMITTED, and so does the ELR, since nothing is committed while the ISR is
  smaller than `min_isr`. A replica that may have lost data is in neither. It waits in `last_known`.
  So do former members while the ISR is one replica or one host, which one fault could cut short.
- A_REPLICA_HAS_ONE_STATUS, and only a replica has any (asserted, like those below).
- THE_LEADER_IS_IN_THE_ISR. There is no leader only if the ISR is empty.
- THE_ELR_IS_EMPTY_AT_MIN_ISR.
- THE_ISR_IS_UNFENCED, after `settle`.

A leader comes from the first of these that has one to give:
1. the ISR;
2. the ELR;
3. if the ELR is empty, and once all of `last_known` are back, the best log among live replicas;
4. if the topic allows unclean elections, the best log among live replicas.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from millweir.server.controller.commands import LogReport
from millweir.server.controller.decision import DecisionContext
from millweir.server.controller.recovery import best_log
from millweir.server.metadata import topic_config
from millweir.server.metadata.hosts import count_hosts
from millweir.server.metadata.image import Topic
from millweir.server.metadata.records import (
    NO_LEADER,
    BrokerRegistration,
    Partition,
    PartitionChanged,
)


def without(items: Iterable[int], unwanted: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(item for item in dict.fromkeys(items) if item not in unwanted)


def _check_invariants(partition: Partition) -> None:
    isr = partition.isr
    listed = isr + partition.elr + partition.last_known
    assert len(listed) == len(set(partition.replicas).intersection(listed)), (
        "A_REPLICA_HAS_ONE_STATUS"
    )
    assert partition.leader in (isr or (NO_LEADER,)), "THE_LEADER_IS_IN_THE_ISR"
    assert len(isr) < partition.min_isr or not partition.elr, "THE_ELR_IS_EMPTY_AT_MIN_ISR"


class TopicRules:
    """The transitions of one topic's partitions. None but `record` touches an epoch."""

    def __init__(
        self,
        context: DecisionContext,
        topic: Topic,
        brokers: Mapping[int, BrokerRegistration] | None = None,
    ) -> None:
        """`brokers` stands in for the image's when the same decision changes them."""
        self._topic = topic
        self._sessions = context.sessions
        self._brokers = context.image.brokers if brokers is None else brokers
        self._active = {broker.id for broker in self._brokers.values() if not broker.fenced}
        settings, configs = context.settings, topic.configs
        self._min_isr: int | None = topic_config.MIN_INSYNC_REPLICAS.value(settings, configs)
        self._unclean: bool = topic_config.UNCLEAN_ELECTION.value(settings, configs)

    def new_partition(self, replicas: tuple[int, ...], grows: bool | None = False) -> Partition:
        """`Partition.grows` says what the three values of `grows` mean."""
        isr = tuple(replica for replica in replicas if replica in self._active)
        min_isr = self._min_isr_of(len(replicas))
        return Partition(replicas, isr, leader=isr[0], min_isr=min_isr, grows=grows)

    def record(self, index: int, new: Partition) -> PartitionChanged:
        _check_invariants(new)
        old = self._topic.partitions[index]
        # A new epoch also makes the leader forget what it knew of a replica that was removed.
        new_epoch = new.leader != old.leader or bool(without(old.replicas, new.replicas))
        new = replace(
            new, leader_epoch=old.leader_epoch + new_epoch, partition_epoch=old.partition_epoch + 1
        )
        return PartitionChanged(self._topic.id, index, new)

    def settle(self, index: int, partition: Partition) -> Partition:
        """Restore the invariants, finish a reassignment that is ready, and find a leader."""
        if self._is_settled(partition):
            return partition
        active = tuple(replica for replica in partition.isr if replica in self._active)
        partition = self.with_isr(partition, active)
        if not partition.isr:
            partition = self._revive(index, partition)
        if partition.adding or partition.removing:
            partition = self._finish_reassignment(partition)
        assert self._active.issuperset(partition.isr), "THE_ISR_IS_UNFENCED"
        if partition.leader in partition.isr:
            return partition
        candidates = (replica for replica in partition.replicas if replica in partition.isr)
        return replace(partition, leader=next(candidates, NO_LEADER))

    def with_isr(self, partition: Partition, isr: tuple[int, ...]) -> Partition:
        """Change the ISR, and keep track of who left it."""
        min_isr = self._min_isr_of(topic_config.replication_factor(partition))
        elr = without(partition.elr + partition.isr, isr)
        last_known = without(partition.last_known, isr)
        if len(isr) >= min_isr:
            last_known = self._that_could_outlast(isr, without(last_known + elr, ()))
            elr = ()
        return replace(partition, isr=isr, elr=elr, last_known=last_known, min_isr=min_isr)

    def with_replicas(
        self,
        partition: Partition,
        replicas: tuple[int, ...],
        adding: tuple[int, ...] = (),
        removing: tuple[int, ...] = (),
    ) -> Partition:
        gone = without(partition.replicas, replicas)
        partition = replace(
            partition,
            replicas=replicas,
            adding=adding,
            removing=removing,
            isr=without(partition.isr, gone),
            elr=without(partition.elr, gone),
            last_known=without(partition.last_known, gone),
        )
        return self.with_isr(partition, partition.isr)

    def distrust(self, partition: Partition, broker_id: int) -> Partition:
        """Take a broker that may have lost data out of the ISR and the ELR."""
        if broker_id in partition.isr:
            partition = self.with_isr(partition, without(partition.isr, (broker_id,)))
        if broker_id not in partition.elr:
            return partition
        return replace(
            partition,
            elr=without(partition.elr, (broker_id,)),
            last_known=(*partition.last_known, broker_id),
        )

    def elect_uncleanly(self, index: int, partition: Partition) -> Partition:
        """Give up on the absent replicas of a partition without a leader, if any other is live."""
        live = [replica for replica in partition.replicas if replica in self._active]
        if not live:
            return partition
        logs = self._reported_logs(index, partition)
        best = best_log(logs) if logs else live[0]
        return self.with_isr(replace(partition, elr=(), last_known=(), leader=best), (best,))

    def _that_could_outlast(self, isr: tuple[int, ...], others: tuple[int, ...]) -> tuple[int, ...]:
        if len(isr) == 1 or not others:
            return others
        hosts = {self._host_of(replica) for replica in isr}
        if count_hosts(hosts) > 1:
            return ()
        return tuple(each for each in others if count_hosts({*hosts, self._host_of(each)}) > 1)

    def _host_of(self, broker_id: int) -> str:
        broker = self._brokers.get(broker_id)
        return broker.host_id if broker else ""

    def _min_isr_of(self, replicas: int) -> int:
        return min(self._min_isr or topic_config.default_min_isr(replicas), replicas)

    def _is_settled(self, partition: Partition) -> bool:
        return (
            partition.leader in partition.isr
            and self._active.issuperset(partition.isr)
            and not (partition.adding or partition.removing)
            and partition.min_isr == self._min_isr_of(len(partition.replicas))
        )

    def _revive(self, index: int, partition: Partition) -> Partition:
        """Find a first member for an empty ISR."""
        for replica in partition.replicas:
            if replica in partition.elr and replica in self._active:
                return self.with_isr(partition, (replica,))
        logs = self._reported_logs(index, partition)
        if not logs or any(self._may_report(r) and r not in logs for r in partition.replicas):
            return partition
        if not partition.elr and all(replica in logs for replica in partition.last_known):
            return self.with_isr(partition, (best_log(logs, partition.last_known),))
        return self.elect_uncleanly(index, partition) if self._unclean else partition

    def _may_report(self, broker_id: int) -> bool:
        broker = self._brokers.get(broker_id)
        return broker is not None and self._sessions.may_be_alive(broker)

    def _reported_logs(self, index: int, partition: Partition) -> dict[int, LogReport]:
        """The log of each live replica that has stopped writing to it, and said so."""
        logs = {}
        for replica in partition.replicas:
            if replica in self._active:
                session = self._sessions.of(self._brokers[replica])
                report = session.logs.get((self._topic.id, index))
                if report is not None and report.leader_epoch == partition.leader_epoch:
                    logs[replica] = report
        return logs

    def _finish_reassignment(self, partition: Partition) -> Partition:
        target = without(partition.replicas, partition.removing)
        staying = without(partition.isr, partition.removing)
        if without(partition.adding, staying) or len(staying) < self._min_isr_of(len(target)):
            return partition
        return self.with_replicas(partition, target)
