"""The broker-wide defaults of topic settings. `topic_config` says which one each feeds."""

from millweir.server.log.config import LogConfig
from millweir.server.metadata.settings import Setting, T
from millweir.server.metadata.settings.kinds import (
    SettingType,
    WireType,
    boolean,
    choice,
    double,
    integer,
    list_of,
    long,
)

_DEFAULT = LogConfig()


def _dynamic(name: str, kind: SettingType[T], default: T, doc: str) -> Setting[T]:
    return Setting(name, kind, default, doc, dynamic=True)


LOG_CLEANUP_POLICY = _dynamic(
    "log.cleanup.policy",
    list_of("compact", "delete"),
    _DEFAULT.cleanup_policy,
    "What happens to old records: `delete`, `compact`, both, or nothing if empty.",
)
COMPRESSION_TYPE = _dynamic(
    "compression.type",
    choice("uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"),
    _DEFAULT.compression_type,
    "The codec that batches are stored in. `producer` stores them as sent.",
)
LOG_CLEANER_DELETE_RETENTION_MS = _dynamic(
    "log.cleaner.delete.retention.ms",
    long(0),
    _DEFAULT.delete_retention_ms,
    "How long compaction keeps a tombstone.",
)
LOG_SEGMENT_DELETE_DELAY_MS = _dynamic(
    "log.segment.delete.delay.ms",
    long(0),
    _DEFAULT.file_delete_delay_ms,
    "Accepted for Kafka's sake. A deleted segment's space is freed when its last reader is done.",
)
LOG_FLUSH_INTERVAL_MESSAGES = _dynamic(
    "log.flush.interval.messages",
    long(1),
    _DEFAULT.flush_messages,
    "Fsync after this many records.",
)
LOG_FLUSH_INTERVAL_MS: Setting[int | None] = _dynamic(
    "log.flush.interval.ms", long(0), None, "Fsync a record after at most this long."
)
FLUSH_ON_ACK = _dynamic(
    "flush.on.ack",
    choice("auto", "always", "never"),
    _DEFAULT.flush_on_ack,
    "Whether `acks=all` waits for an fsync. `auto` does unless the record is on another host.",
)
LOG_INDEX_INTERVAL_BYTES = _dynamic(
    "log.index.interval.bytes",
    integer(0),
    _DEFAULT.index_interval_bytes,
    "The bytes of log between two index entries.",
)
LOG_CLEANER_MAX_COMPACTION_LAG_MS = _dynamic(
    "log.cleaner.max.compaction.lag.ms",
    long(1),
    _DEFAULT.max_compaction_lag_ms,
    "The longest that a record waits for compaction.",
)
LOG_LOCAL_RETENTION_BYTES = _dynamic(
    "log.local.retention.bytes",
    long(-2),
    _DEFAULT.local_retention_bytes,
    "The size above which a tiered partition's oldest segments leave the disk; -1 for none, -2 "
    "for `retention.bytes`.",
)
LOG_LOCAL_RETENTION_MS = _dynamic(
    "log.local.retention.ms",
    long(-2),
    _DEFAULT.local_retention_ms,
    "The age at which a tiered partition's segments leave the disk; -1 for never, -2 for "
    "`retention.ms`.",
)
LOG_REMOTE_STORAGE_ENABLE = _dynamic(
    "log.remote.storage.enable",
    boolean(),
    _DEFAULT.remote_storage_enable,
    "Whether the topic is [tiered](tiering.md): records that the bucket has may leave the disks.",
)
MESSAGE_MAX_BYTES = _dynamic(
    "message.max.bytes", integer(0), _DEFAULT.max_message_bytes, "The largest batch, as stored."
)
LOG_MESSAGE_TIMESTAMP_AFTER_MAX_MS = _dynamic(
    "log.message.timestamp.after.max.ms",
    long(0),
    _DEFAULT.message_timestamp_after_max_ms,
    "How far ahead of the broker's clock a record's timestamp may be.",
)
LOG_MESSAGE_TIMESTAMP_BEFORE_MAX_MS = _dynamic(
    "log.message.timestamp.before.max.ms",
    long(0),
    _DEFAULT.message_timestamp_before_max_ms,
    "How far behind the broker's clock a record's timestamp may be.",
)
LOG_MESSAGE_TIMESTAMP_TYPE = _dynamic(
    "log.message.timestamp.type",
    choice("CreateTime", "LogAppendTime"),
    _DEFAULT.message_timestamp_type,
    "Whose time a record carries: `CreateTime` (the producer's) or `LogAppendTime`.",
)
LOG_CLEANER_MIN_CLEANABLE_RATIO = _dynamic(
    "log.cleaner.min.cleanable.ratio",
    double(0, 1),
    _DEFAULT.min_cleanable_dirty_ratio,
    "The share of a log that must be uncompacted before it is compacted.",
)
LOG_CLEANER_MIN_COMPACTION_LAG_MS = _dynamic(
    "log.cleaner.min.compaction.lag.ms",
    long(0),
    _DEFAULT.min_compaction_lag_ms,
    "How long a record is safe from compaction.",
)
MIN_INSYNC_REPLICAS: Setting[int | None] = _dynamic(
    "min.insync.replicas",
    integer(1),
    None,
    "The replicas that must be in sync for a record to be committed, up to all of them. "
    "Unset: 2 with three or more replicas, else 1.",
)
LOG_RETENTION_BASIS = _dynamic(
    "log.retention.basis",
    choice("arrival", "timestamp"),
    _DEFAULT.retention_basis,
    "What a record's age counts from, for retention, rolling and compaction: its `arrival`, or "
    "its `timestamp` alone, as in Kafka.",
)
LOG_RETENTION_BYTES = _dynamic(
    "log.retention.bytes",
    long(),
    _DEFAULT.retention_bytes,
    "The size above which a partition's oldest segments are deleted; -1 for none.",
)
LOG_RETENTION_MS: Setting[int | None] = _dynamic(
    "log.retention.ms", long(-1), None, "The age at which segments are deleted; -1 for never."
)
LOG_RETENTION_MINUTES: Setting[int | None] = Setting(
    "log.retention.minutes", integer(-1), None, "Used if `log.retention.ms` is unset."
)
LOG_RETENTION_HOURS = Setting(
    "log.retention.hours", integer(-1), 168, "Used if `log.retention.minutes` is unset too."
)
LOG_SEGMENT_BYTES = _dynamic(
    "log.segment.bytes", integer(1024), _DEFAULT.segment_bytes, "The size at which a segment rolls."
)
LOG_INDEX_SIZE_MAX_BYTES = _dynamic(
    "log.index.size.max.bytes",
    integer(4),
    _DEFAULT.segment_index_bytes,
    "The size of index at which a segment rolls.",
)
LOG_ROLL_JITTER_MS: Setting[int | None] = _dynamic(
    "log.roll.jitter.ms", long(0), None, "Up to this much is taken off a segment's time to roll."
)
LOG_ROLL_JITTER_HOURS = Setting(
    "log.roll.jitter.hours", integer(0), 0, "Used if `log.roll.jitter.ms` is unset."
)
LOG_ROLL_MS: Setting[int | None] = _dynamic(
    "log.roll.ms", long(1), None, "The age at which a segment rolls."
)
LOG_ROLL_HOURS = Setting("log.roll.hours", integer(1), 168, "Used if `log.roll.ms` is unset.")
UNCLEAN_LEADER_ELECTION_ENABLE = _dynamic(
    "unclean.leader.election.enable",
    boolean(),
    _DEFAULT.unclean_leader_election_enable,
    "Whether a replica that may lack committed records leads when no other can.",
)

# These only tune Kafka. Tools that copy a topic pass them along, so they are accepted.

NO_EFFECT = "Accepted for Kafka's sake; it has no effect."


def _parse_gzip_level(text: str) -> int:
    level = integer(-1, 9).parse(text)
    if not level:
        raise ValueError("must be from 1 to 9, or -1")
    return level


COMPRESSION_GZIP_LEVEL = _dynamic(
    "compression.gzip.level", SettingType(WireType.INT, _parse_gzip_level), -1, NO_EFFECT
)
COMPRESSION_LZ4_LEVEL = _dynamic("compression.lz4.level", integer(1, 17), 9, NO_EFFECT)
COMPRESSION_ZSTD_LEVEL = _dynamic("compression.zstd.level", integer(-131_072, 22), 3, NO_EFFECT)
LOG_PREALLOCATE = _dynamic("log.preallocate", boolean(), False, NO_EFFECT)
LOG_REMOTE_COPY_LAG_BYTES = _dynamic("log.remote.copy.lag.bytes", long(-1), -1, NO_EFFECT)
LOG_REMOTE_COPY_LAG_MS = _dynamic("log.remote.copy.lag.ms", long(-1), 0, NO_EFFECT)
MAX_DECOMPRESSED_MESSAGE_BYTES = _dynamic(
    "max.decompressed.message.bytes",
    integer(1, 2**31 - 9),
    2**31 - 9,
    "Accepted for Kafka's sake. The [limit](limits.md) on a batch's decompressed size is fixed.",
)
