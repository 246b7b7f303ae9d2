"""Commits a reader's position to a consumer group, only so that tools can show its lag.

The reader's own checkpoint decides where it goes on, so a failure here never stops it.
"""

import logging
import time
from dataclasses import dataclass, replace

from millweir.client.brokers import Brokers
from millweir.client.cluster import GROUP
from millweir.client.config_file import with_configured
from millweir.client.errors import check, error_codes
from millweir.client.ranges.offsets import Json, Offsets
from millweir.failure import MillweirError
from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.offset_commit import (
    OffsetCommitRequest,
    OffsetCommitRequestPartition,
    OffsetCommitRequestTopic,
)
from millweir.protocol.names import ASSIGNED_ONLY
from millweir.security.client_settings import Security

_log = logging.getLogger("millweir.pipelines")
_TIMEOUT_S = 15
_RETRY_AFTER_S = 30
_REFRESH_AFTER_S = 600
"""The offsets of a group without members expire, so an idle stream repeats them."""


@dataclass(frozen=True)
class LagGroup:
    name: str
    brokers: Brokers
    is_assigned: bool = False
    """Whether it reads chosen partitions, so that the others are no part of its lag."""

    def publish(self, position: Offsets) -> bool:
        topics: dict[str, OffsetCommitRequestTopic] = {}
        for partition, offset in position.items():
            topic = OffsetCommitRequestTopic(partition.topic, partition.topic_id)
            committed = OffsetCommitRequestPartition(partition.index, offset)
            if self.is_assigned:
                committed.committed_metadata = ASSIGNED_ONLY
            topics.setdefault(partition.topic, topic).partitions.append(committed)
        request = OffsetCommitRequest(self.name, topics=list(topics.values()))
        try:
            with replace(self.brokers, timeout_s=_TIMEOUT_S).connect() as cluster:
                response = cluster.call_coordinator(GROUP, self.name, request)
            for code in error_codes(response):
                cause = "it has consumers" if code == ErrorCode.UNKNOWN_MEMBER_ID else None
                check(code, "commit offsets", cause)
        except MillweirError as error:
            _log.warning("millweir: the lag of the group %r is out of date: %s", self.name, error)
            return False
        return True

    def tag(self) -> Json:
        """This group as JSON, which a Spark source passes to its listener in a progress report.

        Spark logs it, so it holds no secret. A stream whose secrets are in its options, where the
        listener can't find them, goes without.
        """
        brokers = self.brokers
        if brokers.security != Security.of(with_configured({})):
            return {}
        return {
            "group": self.name,
            "brokers": brokers.bootstrap,
            "client": brokers.client_id,
            "assigned": self.is_assigned,
        }

    @classmethod
    def of_tag(cls, tag: Json) -> "LagGroup":
        security = Security.of(with_configured({}))
        brokers = Brokers(tag["brokers"], tag["client"], security=security)
        return cls(tag["group"], brokers, tag["assigned"])


class LagPublisher:
    """Is given the position many times a second, and commits it when it has changed."""

    def __init__(self, group: LagGroup) -> None:
        self._group = group
        self._published: Offsets | None = None
        self._failed = False
        self._again_at = 0.0

    def reached(self, position: Offsets) -> None:
        is_news = position != self._published and not self._failed
        if position and (is_news or time.monotonic() >= self._again_at):
            self._failed = not self._group.publish(position)
            self._published = position
            self._again_at = time.monotonic() + (
                _RETRY_AFTER_S if self._failed else _REFRESH_AFTER_S
            )
