"""Where a read starts or ends: the `starting...` and `ending...` options, and their offsets."""

from dataclasses import dataclass, field
from typing import Literal

from millweir.client.cluster import EARLIEST, LATEST, Cluster
from millweir.client.ranges.offsets import Offsets, TopicIdPartition, list_offsets
from millweir.failure import MillweirError
from millweir.pipelines.options import Options

_BY_PARTITION = 'JSON such as {"orders": {"0": 23, "1": 45}}'
_NOT_FOUND = -1


class BadBound(MillweirError):
    """The option does not fit the partitions or the records that there are now."""


@dataclass(frozen=True)
class Bound:
    """An offset (or EARLIEST or LATEST), or else a time, for all partitions or for each."""

    option: str
    everywhere: int | None = None
    by_partition: dict[tuple[str, int], int] = field(default_factory=dict)
    is_time: bool = False
    may_be_latest: bool = True
    """Whether a time after every record stands for the end, or is an error."""

    @classmethod
    def of(cls, options: Options, side: Literal["starting", "ending"]) -> "Bound | None":
        """Of several options, the first of these three counts, as in Spark's Kafka source."""
        at_time, at_times = f"{side}Timestamp", f"{side}OffsetsByTimestamp"
        at_offsets = f"{side}Offsets"
        options.ignore(at_times, at_offsets)
        strategy = options.choice("startingOffsetsByTimestampStrategy", "error", "latest")
        lenient = side == "ending" or strategy == "latest"
        if (time := options.number(at_time, least=0)) is not None:
            return cls(at_time, time, is_time=True, may_be_latest=lenient)
        if options.text(at_times) is not None:
            times = _by_partition(options, at_times, _BY_PARTITION, least=0)
            return cls(at_times, by_partition=times, is_time=True, may_be_latest=lenient)
        if (text := options.text(at_offsets)) is None:
            return None
        if named := {"earliest": EARLIEST, "latest": LATEST}.get(text.strip().lower()):
            return cls(at_offsets, named)
        expected = f"earliest, latest or {_BY_PARTITION}"
        return cls(at_offsets, by_partition=_by_partition(options, at_offsets, expected, EARLIEST))

    def names(self, place: int) -> bool:
        """Whether any partition is bounded by EARLIEST or LATEST, whichever is given."""
        return place == self.everywhere or place in self.by_partition.values()

    def at(self, partition: TopicIdPartition) -> int:
        value = self.by_partition.get((partition.topic, partition.index), self.everywhere)
        if value is None:
            raise BadBound(f"the option {self.option} leaves out {partition}; add it")
        return value

    def resolve(
        self, cluster: Cluster, partitions: list[TopicIdPartition], isolation: int
    ) -> Offsets:
        read = {(partition.topic, partition.index) for partition in partitions}
        for topic, index in sorted(self.by_partition.keys() - read):
            raise BadBound(
                f"the option {self.option} names {topic}-{index}, which is not being read"
            )
        wanted = {partition: self.at(partition) for partition in partitions}
        # Taken first, so that a record which arrives between the two lookups is not passed over.
        latest = list_offsets(cluster, dict.fromkeys(partitions, LATEST), isolation)
        unknown = {each: value for each, value in wanted.items() if self.is_time or value < 0}
        offsets = wanted | list_offsets(cluster, unknown, isolation)
        for partition, offset in offsets.items():
            if offset != _NOT_FOUND:
                continue
            if not self.may_be_latest:
                raise BadBound(
                    f"{partition} has no record at or after {self.option}; to start it at its end,"
                    " set the option startingOffsetsByTimestampStrategy to latest"
                )
            offsets[partition] = latest[partition]
        return offsets


def _by_partition(
    options: Options, name: str, expected: str, least: int
) -> dict[tuple[str, int], int]:
    topics = options.json(name, expected)
    if not isinstance(topics, dict) or not all(isinstance(each, dict) for each in topics.values()):
        raise options.bad(name, expected)
    values = {}
    for topic, partitions in topics.items():
        for index, value in partitions.items():
            if not index.isdecimal() or type(value) is not int or not least <= value < 2**63:
                raise options.bad(name, expected)
            values[topic, int(index)] = value
    return values
