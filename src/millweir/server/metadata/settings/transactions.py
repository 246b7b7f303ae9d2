"""Settings for idempotent and transactional producers."""

from millweir.server.metadata.settings import Setting
from millweir.server.metadata.settings.kinds import boolean, integer

PRODUCER_ID_EXPIRATION_MS = Setting(
    "producer.id.expiration.ms",
    integer(1),
    86_400_000,
    "How long a partition remembers a silent producer that has no open transaction.",
    dynamic=True,
)
TRANSACTION_MAX_TIMEOUT_MS = Setting(
    "transaction.max.timeout.ms",
    integer(1),
    900_000,
    "The longest `transaction.timeout.ms` that a producer may ask for.",
)
TRANSACTIONAL_ID_EXPIRATION_MS = Setting(
    "transactional.id.expiration.ms",
    integer(1),
    604_800_000,
    "How long an unused transactional id is remembered.",
)
TRANSACTIONAL_ID_CLEANUP_INTERVAL_MS = Setting(
    "transaction.remove.expired.transaction.cleanup.interval.ms",
    integer(1),
    3_600_000,
    "How often expired transactional ids are removed.",
)
TRANSACTION_ABORT_INTERVAL_MS = Setting(
    "transaction.abort.timed.out.transaction.cleanup.interval.ms",
    integer(1),
    10_000,
    "Has no effect: a transaction is aborted as soon as its time is up.",
)
TRANSACTION_PARTITION_VERIFICATION_ENABLE = Setting(
    "transaction.partition.verification.enable",
    boolean(),
    True,
    "Whether a write under the older protocol is refused unless its partition is in the "
    "transaction. Without this check a late write can hold back `read_committed` for ever.",
    dynamic=True,
)
