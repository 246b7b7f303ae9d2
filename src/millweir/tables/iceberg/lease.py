"""Lets one writer at a time commit to a catalog that cannot order two commits itself.

SeaweedFS's REST catalog checks a commit's requirements and stores it in two steps, so it may
acknowledge two commits on one snapshot and keep only one. Writers therefore take turns, by
conditional writes of one object in the table. The catalog's check then refuses the later commit.

A killed writer's lease is taken over once it has stayed the same for `LEASE_S`. The waiter times
that itself, so no two clocks are compared.
"""

import random
import re
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

import msgspec

from millweir.backoff import delays
from millweir.buckets.bucket import BucketError
from millweir.tables.iceberg.configuration import TIMEOUT_S
from millweir.tables.iceberg.state import State
from millweir.tables.versioned import decoded

LEASE_S = TIMEOUT_S + 10
"""Longer than its holder waits for the catalog."""
_VERSION = 1
_NAME = f"{uuid.UUID(int=0)}.metadata.json"  # SeaweedFS's table buckets take only Iceberg's names
# Other catalogs put a UUID in this name, since two commits may race for one number.
_ONLY_NUMBERED = re.compile(r"/v\d+\.metadata\.json$")


class _Lease(msgspec.Struct):
    version: int
    is_held: bool
    nonce: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)


def take_lease(table: State) -> Callable[[], None]:
    """Waits for this writer's turn, if the catalog needs that. Returns what ends the turn."""
    if not _ONLY_NUMBERED.search(table.loaded.metadata_location):
        return lambda: None
    bucket, key = table.io.locate(table.paths.new_metadata_location(_NAME))
    seen, since, pauses = None, time.monotonic(), delays(0.02, 1)
    while True:
        found = bucket.get(key)
        if found != seen:
            seen, since = found, time.monotonic()
        is_held = found and decoded(found.data, _Lease, _VERSION, f"{bucket}/{key}").is_held
        if not is_held or time.monotonic() - since > LEASE_S:
            held = msgspec.json.encode(_Lease(_VERSION, is_held=True))
            if ours := bucket.swap(key, held, found.version if found else None):
                break
        time.sleep(random.uniform(0, next(pauses)))

    def release() -> None:
        with suppress(BucketError):  # it runs out anyway
            bucket.swap(key, msgspec.json.encode(_Lease(_VERSION, is_held=False)), ours)

    return release
