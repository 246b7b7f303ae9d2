"""The settings of share groups: the broker's defaults and bounds, then each group's own."""

from __future__ import annotations

import re

from millweir.protocol.names import topic_name_problem
from millweir.server.metadata.settings import GroupSetting, Setting
from millweir.server.metadata.settings.kinds import (
    SettingType,
    WireType,
    boolean,
    choice,
    integer,
    text,
)

BY_DURATION = "by_duration:"
_DURATION = r"(?i)P(?:(\d+)D)?(?:T(?=\d)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d{1,9})?)S)?)?"


def duration_ms(strategy: str) -> int:
    """How far back a `by_duration:` strategy reaches."""
    match = re.fullmatch(_DURATION, strategy.removeprefix(BY_DURATION)[:100])
    if not strategy.startswith(BY_DURATION) or match is None or not any(match.groups()):
        raise ValueError("must be earliest, latest or by_duration:PnDTnHnMn.nS")
    units = (86_400_000, 3_600_000, 60_000, 1000)
    return int(sum(float(n or 0) * unit for n, unit in zip(match.groups(), units, strict=True)))


def _parse_strategy(strategy: str) -> str:
    if strategy not in ("earliest", "latest"):
        duration_ms(strategy)
    return strategy


def _parse_dead_letter_topic(name: str) -> str:
    if name.startswith("__") or (name and topic_name_problem(name)):
        raise ValueError("must be a topic's name that does not start with __")
    return name


def _bound(name: str, kind: SettingType[int], default: int) -> Setting[int]:
    """`group.share.min.X` or `group.share.max.X`, for a group's `share.X`."""
    end, _, bounded = name.partition(".")
    doc = f"The {'lowest' if end == 'min' else 'highest'} `share.{bounded}` that a group may set."
    return Setting(f"group.share.{name}", kind, default, doc)


DEFAULT_SESSION_TIMEOUT_MS = Setting(
    "group.share.session.timeout.ms",
    integer(1),
    45_000,
    "How long a share group keeps a member that sends no heartbeat.",
)
MIN_SESSION_TIMEOUT_MS = _bound("min.session.timeout.ms", integer(1), 45_000)
MAX_SESSION_TIMEOUT_MS = _bound("max.session.timeout.ms", integer(1), 60_000)
DEFAULT_HEARTBEAT_INTERVAL_MS = Setting(
    "group.share.heartbeat.interval.ms",
    integer(1),
    5000,
    "How often the members of a share group send a heartbeat.",
)
MIN_HEARTBEAT_INTERVAL_MS = _bound("min.heartbeat.interval.ms", integer(1), 5000)
MAX_HEARTBEAT_INTERVAL_MS = _bound("max.heartbeat.interval.ms", integer(1), 15_000)
DEFAULT_LOCK_DURATION_MS = Setting(
    "group.share.record.lock.duration.ms",
    integer(1000, 3_600_000),
    30_000,
    "How long a worker may hold a record before it is delivered again.",
)
MIN_LOCK_DURATION_MS = _bound("min.record.lock.duration.ms", integer(1000, 30_000), 15_000)
MAX_LOCK_DURATION_MS = _bound("max.record.lock.duration.ms", integer(30_000, 3_600_000), 60_000)
DEFAULT_DELIVERY_LIMIT = Setting(
    "group.share.delivery.count.limit",
    integer(2, 10),
    5,
    "How often a record is delivered before its share group gives up on it.",
)
MIN_DELIVERY_LIMIT = _bound("min.delivery.count.limit", integer(2, 5), 2)
MAX_DELIVERY_LIMIT = _bound("max.delivery.count.limit", integer(5, 25), 10)
DEFAULT_RECORD_LOCKS = Setting(
    "group.share.partition.max.record.locks",
    integer(100, 10_000),
    2000,
    "How many records of one partition a share group may have in flight.",
)
MIN_RECORD_LOCKS = _bound("min.partition.max.record.locks", integer(100, 2000), 100)
MAX_RECORD_LOCKS = _bound("max.partition.max.record.locks", integer(2000, 10_000), 4000)
MAX_GROUP_SIZE = Setting(
    "group.share.max.size", integer(1, 1000), 200, "The most members of one share group."
)
MAX_SHARE_SESSIONS = Setting(
    "group.share.max.share.sessions",
    integer(1),
    2000,
    "The most workers that may fetch from one broker.",
)
DEAD_LETTER_AUTO_CREATE = Setting(
    "errors.deadletterqueue.auto.create.topics.enable",
    boolean(),
    True,
    "Whether a share group's dead-letter topic is created when it is first needed.",
    dynamic=True,
)
DEAD_LETTER_PREFIX = Setting(
    "errors.deadletterqueue.topic.name.prefix",
    text(),
    "dlq.",
    "What the name of a dead-letter topic must start with.",
    dynamic=True,
)

SESSION_TIMEOUT_MS = GroupSetting(
    "share.session.timeout.ms",
    integer(1),
    DEFAULT_SESSION_TIMEOUT_MS,
    DEFAULT_SESSION_TIMEOUT_MS.doc,
    between=(MIN_SESSION_TIMEOUT_MS, MAX_SESSION_TIMEOUT_MS),
)
HEARTBEAT_INTERVAL_MS = GroupSetting(
    "share.heartbeat.interval.ms",
    integer(1),
    DEFAULT_HEARTBEAT_INTERVAL_MS,
    DEFAULT_HEARTBEAT_INTERVAL_MS.doc,
    between=(MIN_HEARTBEAT_INTERVAL_MS, MAX_HEARTBEAT_INTERVAL_MS),
)
LOCK_DURATION_MS = GroupSetting(
    "share.record.lock.duration.ms",
    integer(1000),
    DEFAULT_LOCK_DURATION_MS,
    DEFAULT_LOCK_DURATION_MS.doc,
    between=(MIN_LOCK_DURATION_MS, MAX_LOCK_DURATION_MS),
)
DELIVERY_LIMIT = GroupSetting(
    "share.delivery.count.limit",
    integer(2),
    DEFAULT_DELIVERY_LIMIT,
    DEFAULT_DELIVERY_LIMIT.doc,
    between=(MIN_DELIVERY_LIMIT, MAX_DELIVERY_LIMIT),
)
RECORD_LOCKS = GroupSetting(
    "share.partition.max.record.locks",
    integer(100),
    DEFAULT_RECORD_LOCKS,
    DEFAULT_RECORD_LOCKS.doc,
    between=(MIN_RECORD_LOCKS, MAX_RECORD_LOCKS),
)
AUTO_OFFSET_RESET: GroupSetting[str] = GroupSetting(
    "share.auto.offset.reset",
    SettingType(WireType.STRING, _parse_strategy),
    "latest",
    "Where a share group starts in a topic that is new to it: `earliest`, `latest`, or a time "
    "ago, as in `by_duration:PT2H`.",
)
ISOLATION_LEVEL: GroupSetting[str] = GroupSetting(
    "share.isolation.level",
    choice("read_committed", "read_uncommitted"),
    "read_uncommitted",
    "Whether a share group gets the records of open and aborted transactions.",
)
RENEW_ENABLE: GroupSetting[bool] = GroupSetting(
    "share.renew.acknowledge.enable",
    boolean(),
    True,
    "Whether a worker may renew its lock on a record.",
)
DEAD_LETTER_TOPIC: GroupSetting[str | None] = GroupSetting(
    "errors.deadletterqueue.topic.name",
    SettingType(WireType.STRING, _parse_dead_letter_topic),
    None,
    "The topic for records that a share group rejects or gives up on. Unless set, it is "
    "`dlq.GROUP`. Set to the empty text, they are skipped.",
)
DEAD_LETTER_COPY: GroupSetting[bool] = GroupSetting(
    "errors.deadletterqueue.copy.record.enable",
    boolean(),
    True,
    "Whether a dead letter carries the record itself, or only says where it is.",
)
