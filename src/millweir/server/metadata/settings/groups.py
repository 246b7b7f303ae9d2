"""Settings for consumer groups and their offsets."""

from millweir.server.metadata.settings import GroupSetting, Setting
from millweir.server.metadata.settings.kinds import INT_MAX, choice, integer, list_of, long

OFFSET_METADATA_MAX_BYTES = Setting(
    "offset.metadata.max.bytes",
    integer(0),
    4096,
    "The longest metadata that a committed offset may carry.",
)
OFFSETS_RETENTION_MINUTES = Setting(
    "offsets.retention.minutes",
    integer(1),
    7 * 24 * 60,
    "How long a committed offset is kept once its group no longer reads the topic.",
)
OFFSETS_RETENTION_MS: Setting[int | None] = Setting(
    "offsets.retention.ms",
    long(1),
    None,
    "If set, it is used instead of `offsets.retention.minutes`.",
)
OFFSETS_RETENTION_CHECK_INTERVAL_MS = Setting(
    "offsets.retention.check.interval.ms",
    long(1),
    600_000,
    "How often expired offsets and groups are removed.",
)

MIN_SESSION_TIMEOUT_MS = Setting(
    "group.min.session.timeout.ms",
    integer(0),
    6000,
    "The shortest session timeout that a classic member may ask for.",
)
MAX_SESSION_TIMEOUT_MS = Setting(
    "group.max.session.timeout.ms",
    integer(0),
    1_800_000,
    "The longest session timeout that a classic member may ask for.",
)
INITIAL_REBALANCE_DELAY_MS = Setting(
    "group.initial.rebalance.delay.ms",
    integer(0),
    0,
    "How long an empty classic group waits for more members before it assigns. Kafka's default "
    "is 3000.",
)
MAX_SIZE = Setting("group.max.size", integer(1), INT_MAX, "The most members of a classic group.")

CONSUMER_SESSION_TIMEOUT_MS = Setting(
    "group.consumer.session.timeout.ms",
    integer(1),
    45_000,
    "How long a member on the consumer protocol may be silent before it is removed.",
)
CONSUMER_MIN_SESSION_TIMEOUT_MS = Setting(
    "group.consumer.min.session.timeout.ms",
    integer(1),
    45_000,
    "The lowest `consumer.session.timeout.ms` that a group may set.",
)
CONSUMER_MAX_SESSION_TIMEOUT_MS = Setting(
    "group.consumer.max.session.timeout.ms",
    integer(1),
    60_000,
    "The highest `consumer.session.timeout.ms` that a group may set.",
)
CONSUMER_HEARTBEAT_INTERVAL_MS = Setting(
    "group.consumer.heartbeat.interval.ms",
    integer(1),
    5000,
    "How often a member on the consumer protocol is told to heartbeat.",
)
CONSUMER_MIN_HEARTBEAT_INTERVAL_MS = Setting(
    "group.consumer.min.heartbeat.interval.ms",
    integer(1),
    5000,
    "The lowest `consumer.heartbeat.interval.ms` that a group may set.",
)
CONSUMER_MAX_HEARTBEAT_INTERVAL_MS = Setting(
    "group.consumer.max.heartbeat.interval.ms",
    integer(1),
    15_000,
    "The highest `consumer.heartbeat.interval.ms` that a group may set.",
)
CONSUMER_ASSIGNMENT_INTERVAL_MS = Setting(
    "group.consumer.assignment.interval.ms",
    integer(0),
    1000,
    "The least time between two runs of a group's assignor.",
)
CONSUMER_MIN_ASSIGNMENT_INTERVAL_MS = Setting(
    "group.consumer.min.assignment.interval.ms",
    integer(0),
    0,
    "The lowest `consumer.assignment.interval.ms` that a group may set.",
)
CONSUMER_MAX_ASSIGNMENT_INTERVAL_MS = Setting(
    "group.consumer.max.assignment.interval.ms",
    integer(0),
    15_000,
    "The highest `consumer.assignment.interval.ms` that a group may set.",
)
CONSUMER_MAX_SIZE = Setting(
    "group.consumer.max.size",
    integer(1),
    INT_MAX,
    "The most members of a group on the consumer protocol.",
)
CONSUMER_ASSIGNORS = Setting(
    "group.consumer.assignors",
    list_of("uniform", "range"),
    ("uniform", "range"),
    "The assignors that members may ask for. The first is the default.",
)
CONSUMER_MIGRATION_POLICY = Setting(
    "group.consumer.migration.policy",
    choice("bidirectional", "upgrade", "downgrade", "disabled"),
    "bidirectional",
    "Which way a group with members may change between the classic and the consumer protocol.",
)

GROUP_SESSION_TIMEOUT_MS = GroupSetting(
    "consumer.session.timeout.ms",
    integer(1),
    CONSUMER_SESSION_TIMEOUT_MS,
    "How long a member of this group may be silent before it is removed.",
    between=(CONSUMER_MIN_SESSION_TIMEOUT_MS, CONSUMER_MAX_SESSION_TIMEOUT_MS),
)
GROUP_HEARTBEAT_INTERVAL_MS = GroupSetting(
    "consumer.heartbeat.interval.ms",
    integer(1),
    CONSUMER_HEARTBEAT_INTERVAL_MS,
    "How often the members of this group are told to heartbeat.",
    between=(CONSUMER_MIN_HEARTBEAT_INTERVAL_MS, CONSUMER_MAX_HEARTBEAT_INTERVAL_MS),
)
GROUP_ASSIGNMENT_INTERVAL_MS = GroupSetting(
    "consumer.assignment.interval.ms",
    integer(0),
    CONSUMER_ASSIGNMENT_INTERVAL_MS,
    "The least time between two runs of this group's assignor.",
    between=(CONSUMER_MIN_ASSIGNMENT_INTERVAL_MS, CONSUMER_MAX_ASSIGNMENT_INTERVAL_MS),
)
