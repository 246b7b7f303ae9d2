"""The metadata log as blocking calls, which the SQLite and etcd stores both implement.

Invariants: a store serves the cluster only while its status is live, and an append checks that
in its own transaction. Saving a snapshot drops only the entries up to the snapshot before it, so
a reader that is a little behind never has to load one.
"""

from __future__ import annotations

from typing import Literal, Protocol

import msgspec

from millweir.failure import MillweirError
from millweir.server.ports import MetadataPage

FORMAT = 1
MAX_ENTRY_BYTES = 512 * 1024
PAGE_ENTRIES = 64
RESTORE = "a backup"
"""Where the cluster came from, in the status of a store that `cluster restore` fills."""


class StoreStatus(msgspec.Struct, frozen=True):
    """Whether a store is in use, being filled by a migration, or left behind by one."""

    state: Literal["live", "filling", "moved"] = "live"
    other: str = ""
    """The address that the cluster moved to, or else the one that it came from."""
    migration: str = ""
    """A random name that both stores of one migration hold."""
    format: int = FORMAT


class _Versioned(msgspec.Struct):
    format: int


class BlockingStore(Protocol):
    """`ports.MetadataLog` with results in place of `Pending`s. Safe on several threads.

    A store opened as `migrating` ignores its status, and accepts a snapshot beyond its head. The
    head then moves to the snapshot's position.
    """

    @property
    def address(self) -> str: ...

    def append(self, expected_head: int, entry: bytes) -> bool: ...

    def read(self, after: int) -> MetadataPage: ...

    def save_snapshot(self, position: int, state: bytes) -> None: ...

    def renew_lease(self, ttl_ms: int) -> None: ...

    def lease_is_held(self) -> bool: ...

    def status(self) -> StoreStatus: ...

    def change_status(self, old: StoreStatus, new: StoreStatus, head: int) -> bool:
        """Change it unless the status or the head differs from what the caller saw."""

    def close(self) -> None: ...


def decode_status(address: str, data: bytes) -> StoreStatus:
    try:
        version = msgspec.json.decode(data, type=_Versioned).format
        if version > FORMAT:
            raise MillweirError(
                f"the metadata at {address} has format {version}, and this millweir reads up to "
                f"{FORMAT}; upgrade millweir"
            )
        return msgspec.json.decode(data, type=StoreStatus)
    except msgspec.DecodeError as error:
        raise MillweirError(
            f"{address} holds something other than millweir's metadata ({error}); "
            "pass another --metadata"
        ) from None


def require_live(address: str, status: StoreStatus) -> None:
    if status.state == "moved":
        raise MillweirError(
            f"this cluster's metadata has moved from {address}; pass --metadata {status.other}"
        )
    if status.state == "filling" and status.other == RESTORE:
        raise MillweirError(
            f"the restore into {address} has not finished; run `millweir cluster restore` again"
        )
    if status.state == "filling":
        raise MillweirError(
            f"the migration from {status.other} to {address} has not finished; "
            "run `millweir cluster migrate` again"
        )


def require_entry_size(entry: bytes) -> None:
    if len(entry) > MAX_ENTRY_BYTES:
        raise ValueError(f"a metadata entry of {len(entry)} bytes is over {MAX_ENTRY_BYTES}")
