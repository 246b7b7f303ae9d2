"""Where a table is, and whether its store can hold one."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from millweir.buckets.address import is_remote
from millweir.buckets.bucket import Bucket
from millweir.buckets.opening import open_bucket, require_conditional_writes
from millweir.failure import MillweirError

_probed: set[str] = set()


@dataclass(frozen=True, repr=False)  # Any part may hold a password.
class TableAddress:
    text: str
    """Such as `delta:s3://lake/orders`, `iceberg:shop.orders` or `postgresql://HOST/DATABASE`."""
    table: str | None = None
    """In PostgreSQL."""
    catalog: str | None = None
    """Iceberg's: a URL, or a name in pyiceberg's configuration. None is the one named `default`."""
    warehouse: str | None = None
    """Where an Iceberg catalog puts new tables."""
    storage: Mapping[str, str] = field(default_factory=dict)
    """An object store's options that come before the environment's, such as Spark's keys."""

    @property
    def place(self) -> str:
        """What follows the kind."""
        return self.text.partition(":")[2]

    def bucket(self) -> Bucket:
        kind = self.text.partition(":")[0]
        if not self.place:
            raise MillweirError(
                f"{kind}: takes a bucket, or a directory that the driver and all executors see,"
                f" as in {kind}:s3://lake/orders or {kind}:/data/orders"
            )
        return open_bucket(self.place, f"{kind}:", self.storage)


def probe_once(bucket: Bucket, directory: str) -> None:
    """Refuses a store without conditional writes. Each process asks once for a table."""
    if is_remote(bucket.url) and bucket.url not in _probed:
        require_conditional_writes(bucket, directory)
        _probed.add(bucket.url)
