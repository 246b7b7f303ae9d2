"""Settings for the cleaner that compacts a node's logs. Those of one topic are in `topics`."""

import sys

from millweir.server.metadata.settings import Setting
from millweir.server.metadata.settings.kinds import boolean, double, long

LOG_CLEANER_ENABLE = Setting(
    "log.cleaner.enable",
    boolean(),
    True,
    "Whether this node compacts at all. Without it, internal topics grow for ever.",
)
LOG_CLEANER_BACKOFF_MS = Setting(
    "log.cleaner.backoff.ms",
    long(0),
    15_000,
    "How long the cleaner rests when no log is due, and how often replicas compare progress.",
    dynamic=True,
)
LOG_CLEANER_DEDUPE_BUFFER_SIZE = Setting(
    "log.cleaner.dedupe.buffer.size",
    long(1024, 32 << 30),
    128 << 20,
    "The most memory for the keys of one clean, at 27 bytes a key. More keys take more passes.",
    dynamic=True,
)
LOG_CLEANER_IO_MAX_BYTES_PER_SECOND = Setting(
    "log.cleaner.io.max.bytes.per.second",
    double(1.0),
    sys.float_info.max,
    "The cleaner's limit on bytes read plus bytes written.",
    dynamic=True,
)
