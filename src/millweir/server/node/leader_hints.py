"""Tells a client that came to the wrong node where to go instead (KIP-951)."""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode
from millweir.server.node.call import Call

_WRONG_NODE = (ErrorCode.NOT_LEADER_OR_FOLLOWER, ErrorCode.FENCED_LEADER_EPOCH)


class LeaderHints:
    """Collects the leaders named in one reply."""

    def __init__(self, call: Call) -> None:
        self.endpoints: dict[int, tuple[int, str, int, str | None]] = {}
        """Their ids, hosts, ports and racks."""
        self._call = call

    def leader_of(self, topic_name: str, index: int, error_code: int) -> tuple[int, int]:
        """The leader's id and epoch, or (-1, -1) if the error calls for none."""
        image = self._call.node.image
        topic = image.topics.get(topic_name)
        partition = image.partition(topic.id, index) if topic else None
        if error_code not in _WRONG_NODE or partition is None:
            return -1, -1
        broker = image.brokers.get(partition.leader)
        if broker is not None:
            self.endpoints[broker.id] = (broker.id, *self._call.address_of(broker), broker.rack)
        return partition.leader, partition.leader_epoch
