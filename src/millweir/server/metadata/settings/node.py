"""Settings for a node's connections, memory and replication."""

from millweir.server.metadata.settings import Setting
from millweir.server.metadata.settings.kinds import LONG_MAX, integer, long

_MB = 1024 * 1024

SOCKET_REQUEST_MAX_BYTES = Setting(
    "socket.request.max.bytes",
    integer(1024),
    100 * _MB,
    "The largest request. A larger one closes its connection.",
)
QUEUED_MAX_REQUEST_BYTES = Setting(
    "queued.max.request.bytes",
    long(_MB),
    256 * _MB,
    "The memory budget of all connections: half for requests being received, which wait their "
    "turn, and half for replies to slow readers, the slowest of which is dropped.",
)
MAX_CONNECTIONS = Setting(
    "max.connections",
    integer(1),
    20_000,
    "The most open connections. Further clients are closed; other nodes still get in.",
    dynamic=True,
)
CONNECTIONS_MAX_IDLE_MS = Setting(
    "connections.max.idle.ms",
    long(100),
    600_000,
    "How long a connection may be idle before it is closed.",
)
FETCH_MAX_BYTES = Setting(
    "fetch.max.bytes",
    integer(1024),
    55 * _MB,
    "The most record bytes in one Fetch reply, unless its first batch is larger.",
)
MAX_FETCH_SESSIONS = Setting(
    "max.incremental.fetch.session.cache.slots",
    integer(0),
    1000,
    "The most fetch sessions kept for consumers. Others name all their partitions each time.",
)
LOG_RETENTION_CHECK_INTERVAL_MS = Setting(
    "log.retention.check.interval.ms",
    long(1),
    300_000,
    "How often segments past their retention are looked for.",
)

REPLICA_LAG_TIME_MAX_MS = Setting(
    "replica.lag.time.max.ms",
    long(4),
    30_000,
    "How long a follower may stay behind its leader before it leaves the ISR.",
)
REPLICA_FETCH_WAIT_MAX_MS = Setting(
    "replica.fetch.wait.max.ms",
    integer(1),
    500,
    "How long a follower's fetch waits at the leader for new records.",
)
REPLICA_FETCH_MAX_BYTES = Setting(
    "replica.fetch.max.bytes",
    integer(1),
    4 * _MB,
    "The most bytes that a follower fetches of one partition at a time.",
)
REPLICA_FETCH_RESPONSE_MAX_BYTES = Setting(
    "replica.fetch.response.max.bytes",
    integer(1),
    4 * _MB - 64 * 1024,
    "The most bytes that a follower fetches from one leader at a time.",
)
REPLICA_CHECKPOINT_INTERVAL_MS = Setting(
    "replica.high.watermark.checkpoint.interval.ms",
    long(1),
    5000,
    "How often changed high watermarks are saved.",
)
LEADER_REPLICATION_THROTTLED_RATE = Setting(
    "leader.replication.throttled.rate",
    long(1),
    LONG_MAX,
    "Bytes a second that this node sends to throttled replicas outside the ISR.",
    dynamic=True,
)
FOLLOWER_REPLICATION_THROTTLED_RATE = Setting(
    "follower.replication.throttled.rate",
    long(1),
    LONG_MAX,
    "Bytes a second that this node fetches for its throttled replicas outside the ISR.",
    dynamic=True,
)
