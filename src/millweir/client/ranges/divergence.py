"""Log divergence (KIP-320): whether a stored position still follows the records that were read.

After a restore from a backup, or an unclean election, a partition gives its last offsets to other
records. So a reader keeps, with its position, the leader epoch in which it last saw the partition's
end. If that epoch now ends below the position, the reader is ahead of the log, however far the log
has grown since.
"""

from millweir.client.cluster import LATEST, Cluster
from millweir.client.errors import check
from millweir.client.ranges.offsets import Offsets, TopicIdPartition
from millweir.protocol.messages.offset_for_leader_epoch import (
    OffsetForLeaderEpochRequest,
    OffsetForLeaderPartition,
    OffsetForLeaderTopic,
)


def latest_with_epochs(
    cluster: Cluster, partitions: list[TopicIdPartition], isolation: int
) -> tuple[Offsets, Offsets]:
    """Each partition's end, and the epoch of the leader that gave it."""
    keys = {each: (each.topic, each.index) for each in partitions}
    found = cluster.find_offsets(dict.fromkeys(keys.values(), LATEST), isolation)
    return (
        {each: found[key].offset for each, key in keys.items()},
        {each: found[key].leader_epoch for each, key in keys.items()},
    )


def diverged(cluster: Cluster, positions: Offsets, then: Offsets, now: Offsets) -> Offsets:
    """Where each log parts from what was read, if below the position. `then`, `now` are epochs."""
    changed = [each for each in positions if each in now and then.get(each, now[each]) != now[each]]
    ends = epoch_ends(cluster, {each: then[each] for each in changed})
    return {each: end for each, (_, end) in ends.items() if 0 <= end < positions[each]}


def epoch_ends(cluster: Cluster, epochs: Offsets) -> dict[TopicIdPartition, tuple[int, int]]:
    """Each log's greatest epoch up to the given one, and where that ends. -1 if it has none."""
    found = {}

    def attempt() -> None:
        by_leader: dict[tuple[int, str], dict[int, TopicIdPartition]] = {}
        for each in epochs:
            leader = cluster.leader(each.topic, each.index)
            by_leader.setdefault((leader, each.topic), {})[each.index] = each
        for (leader, topic), led in by_leader.items():
            asked = [OffsetForLeaderPartition(n, -1, epochs[each]) for n, each in led.items()]
            request = OffsetForLeaderEpochRequest(topics=[OffsetForLeaderTopic(topic, asked)])
            for answer in cluster.connection(leader).call(request).topics[0].partitions:
                partition = led[answer.partition]
                check(answer.error_code, f"find where an epoch of {partition} ends")
                found[partition] = answer.leader_epoch, answer.end_offset

    cluster.retry(attempt)
    return found


def went_back(partition: TopicIdPartition, position: int, end: int) -> str:
    return (
        f"{partition} was put back to offset {end}, by a restore or an unclean election, and no "
        f"longer has the records that were read from there to offset {position - 1}"
    )
