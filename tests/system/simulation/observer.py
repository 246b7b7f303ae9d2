"""Looks inside the nodes, to catch a broken promise when it breaks and not when a client trips.

It keeps the true image, read straight from the store, and every batch that any replica has ever
held below its high watermark.
"""

from dataclasses import dataclass, field

from millweir.records.batch import crc_is_right, headers
from millweir.server.metadata.image import ClusterImage
from tests.system.simulation.violation import Invariant, Violation

_AGREE = Invariant.REPLICAS_AGREE_BELOW_THE_HIGH_WATERMARK


@dataclass
class _Committed:
    end: int = 0
    batches: dict = field(default_factory=dict)
    """By base offset: what identifies the batch, and who showed it first."""


class Observer:
    def __init__(self, world):
        self._world = world
        self._image = ClusterImage()
        self._committed = {}
        self._checked = {}
        self.watches_logs = True
        """A scene that loses or damages committed records on purpose turns this off."""

    @property
    def image(self):
        """The metadata as the store has it now, which no node may know yet."""
        image, entries = self._image, self._world.store.entries
        while image.position < len(entries):
            for topic_id, index in image.apply([entries[image.position]]).partitions:
                topic = image.topics_by_id[topic_id]
                line = f"{topic.name}-{index} {_describe(topic.partitions[index])}"
                self._world.trace.note(line, f"#{image.position}")
        return image

    def look(self):
        image = self.image
        for error in self._world.trace.exceptions:
            raise Violation(Invariant.NO_NODE_FAILS_BY_ITSELF, f"logged {error!r}") from error
        machines = [machine for machine in self._world.machines if machine.serving]
        if not self.watches_logs:
            return
        for machine in machines:
            for replica in machine.node.replicas:
                if replica.high_watermark != self._checked.get(replica, 0):
                    self._read_committed(machine, replica)
        for machine in machines:
            broker = image.brokers.get(machine.id)
            if broker is not None and broker.epoch == machine.node.membership.broker_epoch:
                self._check_electable(machine, image)

    def unsettled(self):
        """Why the cluster is not yet whole and at rest, or None."""
        image = self.image
        for machine in self._world.machines:
            if not self.has_joined(machine):
                return f"{machine} has not joined"
            if machine.node.image.position != image.position:
                return f"{machine} is at metadata {machine.node.image.position} of {image.position}"
        for topic in image.topics.values():
            for index, partition in enumerate(topic.partitions):
                if not _is_whole(partition) or partition.adding or partition.removing:
                    return f"{topic.name}-{index} is {_describe(partition)}"
                replicas = [self._replica(each, topic.name, index) for each in partition.replicas]
                ends = [(each.high_watermark, each.log.end_offset) for each in replicas]
                if len({offset for pair in ends for offset in pair}) > 1:
                    return f"{topic.name}-{index} has high watermarks and ends {ends}"
        return None

    def has_joined(self, machine):
        broker = self.image.brokers.get(machine.id)
        return (
            machine.serving
            and broker.epoch == machine.node.membership.broker_epoch
            and not broker.fenced
        )

    def has_recovered(self, machine):
        """Whether its current process is in the ISR of all its partitions."""
        return self.has_joined(machine) and all(
            machine.id in partition.isr
            for topic in self.image.topics.values()
            for partition in topic.partitions
            if machine.id in partition.replicas
        )

    def check_at_rest(self):
        """Read every replica again from its start, and compare the nodes' metadata."""
        self._checked.clear()
        self.look()
        for machine in self._world.machines:
            Invariant.NODES_AGREE_ON_METADATA.require(
                machine.node.image.snapshot() == self.image.snapshot(),
                f"{machine} differs from the store at position {self.image.position}",
            )

    def committed(self, topic_id, index):
        return self._committed.setdefault((topic_id, index), _Committed())

    def _replica(self, node_id, topic, index):
        return self._world.machine(node_id).node.replicas.get(topic, index)

    def _read_committed(self, machine, replica):
        log, end = replica.log, replica.high_watermark
        name = f"{machine}'s {replica.topic}-{replica.index}"
        checked = self._checked.get(replica, 0)
        _AGREE.require(end <= log.end_offset, f"{name} ends below its high watermark {end}")
        _AGREE.require(
            end >= checked or log.start_offset == log.end_offset,
            f"{name} lowered its high watermark from {checked} to {end}",
        )
        committed = self.committed(replica.topic_id, replica.index)
        offset = max(checked, log.start_offset)
        for data, position, header in stored_batches(log, offset, end):
            at = f"{name} at offset {header.base_offset}"
            _AGREE.require(crc_is_right(data, position, header), f"{at} is corrupt")
            dense = log.config.compacts or header.base_offset <= offset
            _AGREE.require(dense, f"{at} follows a gap from {offset}")
            identity = identity_of(header, log.config.compacts)
            first, by = committed.batches.setdefault(header.base_offset, (identity, machine))
            _AGREE.require(first == identity, f"{at} has {identity}, {by} had {first}")
            offset = header.last_offset + 1
        self._checked[replica] = end
        committed.end = max(committed.end, end)

    def _check_electable(self, machine, image):
        for replica in machine.node.replicas:
            key = (replica.topic_id, replica.index)
            committed = self._committed.get(key)
            if committed is None or replica.log.end_offset >= committed.end:
                continue
            partition = image.partition(*key)
            if partition is not None and machine.id in partition.isr + partition.elr:
                raise Violation(
                    Invariant.THE_ISR_HOLDS_WHAT_IS_COMMITTED,
                    f"{machine}'s {replica.topic}-{replica.index} ends at {replica.log.end_offset}"
                    f" and {committed.end} was committed; it is {_describe(partition)}",
                )


def stored_batches(log, offset, end):
    while offset < end and (found := log.read(offset, 1 << 20, end, min_one=True)):
        data = found.read() if hasattr(found, "read") else found
        for position, header in headers(data):
            yield data, position, header
            offset = header.last_offset + 1


def identity_of(header, compacts):
    """Compaction changes a batch's records, at another time on each replica."""
    producer = (header.producer_id, header.producer_epoch, header.base_sequence)
    return (header.last_offset, header.leader_epoch, producer, None if compacts else header.crc)


def _is_whole(partition):
    return partition.leader >= 0 and len(partition.isr) == len(partition.replicas)


def _describe(partition):
    sets = ("replicas", "isr", "elr", "last_known", "adding", "removing")
    members = (f"{name}={list(ids)}" for name in sets if (ids := getattr(partition, name)))
    return f"leader={partition.leader} epoch={partition.leader_epoch} {' '.join(members)}"
