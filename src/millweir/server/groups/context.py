"""Group context: the state that one partition's groups share, and what every group offers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from random import Random
from typing import NamedTuple, Protocol, TypeVar

from millweir.server.coordination import WARNING_INTERVAL_MS, Journal
from millweir.server.groups.offsets import Offsets
from millweir.server.groups.stored import Stored, encode
from millweir.server.metadata.image import ClusterImage
from millweir.server.metadata.settings import GroupSetting, Settings
from millweir.server.pending import Pending

T = TypeVar("T")


class GroupEnvironment(Protocol):
    """The node that a coordinator runs on."""

    @property
    def settings(self) -> Settings: ...

    @property
    def image(self) -> ClusterImage: ...

    @property
    def random(self) -> Random: ...


class Client(NamedTuple):
    id: str
    host: str
    version: int
    """The version of its request."""
    may_describe: Callable[[str], bool] = lambda topic: True
    """Whether the ACLs let its user describe a topic. It may be asked on a later turn."""


class Committer(NamedTuple):
    """Who a commit says that it comes from. An admin tool leaves all three unset."""

    member_id: str = ""
    instance_id: str | None = None
    epoch: int = -1
    """The classic generation, or the member epoch."""


class Group(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def type(self) -> str: ...

    @property
    def protocol_type(self) -> str: ...

    @property
    def state(self) -> str: ...

    @property
    def is_empty(self) -> bool: ...

    @property
    def member_count(self) -> int: ...

    @property
    def subscribed_topics(self) -> Collection[str]:
        """The topics that its members are known to subscribe to."""

    def start(self) -> None:
        """Start the timers of a group that was loaded or converted."""

    def stop(self) -> None:
        """End the timers and answer the waiting members of a group that is gone."""

    def tombstones(self) -> list[Stored]:
        """The records that delete the group, but not its offsets."""

    def validate_commit(
        self,
        committer: Committer,
        partitions: Iterable[tuple[bytes, int]],
        version: int,
        transactional: bool,
    ) -> None:
        """Raise `KafkaError` unless the committer may commit to these topic ids and indexes."""

    def validate_fetch(self, member_id: str | None, epoch: int) -> None: ...

    def validate_offset_deletion(self) -> None: ...

    def is_subscribed_to(self, topic: str) -> bool:
        """Whether a member may be subscribed to the topic, so that its offsets must stay."""

    def unused_since(self, commit_timestamp: int) -> int | None:
        """When retention starts for an offset of an unsubscribed topic. None is never."""


class GroupContext:
    def __init__(self, journal: Journal, environment: GroupEnvironment) -> None:
        self.journal = journal
        self.environment = environment
        self.groups: dict[str, Group] = {}
        self.offsets = Offsets()
        self.topics_version = 0
        """Rises whenever a topic is created, deleted or grown, and whenever the ACLs change."""
        self.deleting: dict[str, Pending[None]] = {}
        """The groups whose offsets are being erased, which nobody may join or commit to."""
        self._warned = ("", 0.0)

    def may_warn(self, group_id: str) -> bool:
        """Whether to log a refusal, given that a client may retry without end."""
        now = self.journal.monotonic_ms()
        if group_id == self._warned[0] and now - self._warned[1] < WARNING_INTERVAL_MS:
            return False
        self._warned = group_id, now
        return True

    def store(self, records: Sequence[Stored]) -> None:
        self.journal.write([encode(*record) for record in records])

    def replace(self, group: Group) -> None:
        """Put the group in place of the one with its id, whose tombstones are written."""
        old = self.groups.get(group.id)
        self.groups[group.id] = group
        if old is not None:
            old.stop()

    def setting(self, group_id: str, setting: GroupSetting[T]) -> T:
        return self.environment.settings.for_group(
            setting, self.environment.image.group_configs.get(group_id)
        )

    def new_member_id(self, prefix: str) -> str:
        """Kafka's form: the client or instance id, then a UUID."""
        digits = f"{self.environment.random.getrandbits(128):032x}"
        uuid = "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))
        # The whole must still fit in a string of the protocol.
        return f"{prefix[:1000]}-{uuid}"
