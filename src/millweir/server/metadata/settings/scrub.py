"""Settings for the scrub, which reads a node's logs to find damage before a reader does."""

from millweir.server.metadata.settings import Setting
from millweir.server.metadata.settings.kinds import long

LOG_SCRUB_INTERVAL_MS = Setting(
    "log.scrub.interval.ms",
    long(-1),
    24 * 60 * 60 * 1000,
    "The rest between two background passes over all logs, or -1 for no such passes. The first "
    "begins ten minutes after the start, if that is sooner.",
)
LOG_SCRUB_BYTES_PER_SECOND = Setting(
    "log.scrub.io.max.bytes.per.second",
    long(1),
    32 << 20,
    "How fast a background pass reads. `millweir cluster verify` is not held to it.",
    dynamic=True,
)
