"""Settings for the bucket that holds a cluster's history. Those of one topic are in `topics`."""

from millweir.server.metadata.settings import Setting
from millweir.server.metadata.settings.kinds import integer, long, text

REMOTE_STORAGE_URL = Setting(
    "remote.storage.url",
    text(),
    "",
    "Where every topic is [copied](tiering.md): `s3://BUCKET/PREFIX`, `gs://`, `az://` or "
    "`file://`. The same on all nodes.",
)
REMOTE_STORAGE_MAX_LAG_MS = Setting(
    "remote.storage.max.lag.ms",
    long(100),
    60_000,
    "How far the bucket may be behind the cluster, and so how much a restore may lose.",
    dynamic=True,
)
REMOTE_STORAGE_PIECE_BYTES = Setting(
    "remote.storage.piece.bytes",
    integer(256, 128 << 20),
    16 << 20,
    "The size of the objects that hold a partition's records.",
    dynamic=True,
)
REMOTE_STORAGE_CACHE_BYTES = Setting(
    "remote.storage.cache.bytes",
    long(1024),
    256 << 20,
    "The memory in which a node keeps what it has downloaded, for all its readers together.",
)
REMOTE_STORAGE_DELETE_DELAY_MS = Setting(
    "remote.storage.delete.delay.ms",
    long(0),
    15 * 60 * 1000,
    "How long an object stays in the bucket once nothing names it, for readers that are under way.",
    dynamic=True,
)
