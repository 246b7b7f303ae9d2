"""The metadata log in etcd, which the nodes of several machines share.

The keys under the cluster's prefix:

    standing                     the status: the format, and whether the store is in use
    head                         the position of the last entry
    entries/POSITION             one entry
    snapshot                     which chunks make the current snapshot
    chunks/POSITION/UPLOAD/N     a piece of a snapshot
    lease                        exists while a controller renews it

Invariants: every write is one transaction that checks the status. A snapshot's chunks are all
written before `snapshot` names them, and deleted only by the transaction that names a later one.
"""

from __future__ import annotations

import os
import zlib
from contextlib import suppress
from typing import NamedTuple

import msgspec

from millweir.failure import MillweirError
from millweir.server.ports import MetadataPage, StoreUnavailable
from millweir.server.runtime.blocking_store import (
    PAGE_ENTRIES,
    StoreStatus,
    decode_status,
    require_live,
)
from millweir.server.runtime.etcd_address import EtcdAddress
from millweir.server.runtime.etcd_gateway import (
    EtcdGateway,
    EtcdRefusal,
    Json,
    delete,
    get,
    holds,
    key_of,
    pairs,
    put,
    value_of,
)

CHUNK_BYTES = 512 * 1024
MAX_READ_ATTEMPTS = 5


class _Manifest(msgspec.Struct, frozen=True):
    position: int
    upload: str
    chunks: int
    crc: int
    revision: int
    """etcd's revision when the snapshot was begun."""


class _View(NamedTuple):
    """The store at one instant."""

    status: bytes | None
    head: int
    manifest: bytes | None
    entries: list[Json]
    revision: int


class EtcdStore:
    """A `BlockingStore`."""

    def __init__(self, address: EtcdAddress, *, migrating: bool = False) -> None:
        self.address = address.url
        self._prefix = address.prefix
        self._compact = address.compact
        self._migrating = migrating
        self._gateway = EtcdGateway(address)
        self._status_seen: bytes | None = None
        self._lease: tuple[str, int] | None = None

    def append(self, expected_head: int, entry: bytes) -> bool:
        position = expected_head + 1
        writes = [put(self._entry_key(position), entry), self._put_head(position)]
        while True:
            status = self._status_seen
            if self._write(status, [self._head_is(expected_head)], writes):
                return True
            view = self._view()
            if view.status == status or view.head != expected_head:
                return False

    def read(self, after: int) -> MetadataPage:
        for _ in range(MAX_READ_ATTEMPTS):
            view = self._view(after)
            if after >= view.head or self._follows(view, after):
                return MetadataPage(None, [value_of(pair) for pair in view.entries], view.head)
            if view.manifest is None:
                raise self._damaged(f"entry {after + 1} is missing")
            manifest = msgspec.json.decode(view.manifest, type=_Manifest)
            state = self._download(manifest)
            later = self._view(manifest.position)
            if later.manifest != view.manifest:
                continue
            if zlib.crc32(state) != manifest.crc:
                raise self._damaged(f"the snapshot at {manifest.position} fails its checksum")
            if later.head > manifest.position and not self._follows(later, manifest.position):
                raise self._damaged(f"entry {manifest.position + 1} is missing")
            entries = [value_of(pair) for pair in later.entries]
            return MetadataPage((manifest.position, state), entries, later.head)
        raise StoreUnavailable("etcd's snapshot was replaced each time that it was read")

    def save_snapshot(self, position: int, state: bytes) -> None:
        view = self._view()
        previous = view.manifest and msgspec.json.decode(view.manifest, type=_Manifest)
        if position <= (previous.position if previous else 0):
            return
        conditions = [holds(self._key("snapshot"), view.manifest)]
        writes = []
        if position > view.head:
            if not self._migrating:
                raise ValueError(f"a snapshot at {position} is beyond the log's head")
            conditions.append(self._head_is(view.head))
            writes.append(self._put_head(position))
        chunks = [state[at : at + CHUNK_BYTES] for at in range(0, len(state), CHUNK_BYTES)]
        upload = os.urandom(8).hex()
        manifest = _Manifest(position, upload, len(chunks), zlib.crc32(state), view.revision)
        for index, chunk in enumerate(chunks):
            upload_chunk = [put(self._chunk_key(manifest, index), chunk)]
            if not self._write(view.status, conditions, upload_chunk):
                return  # Another snapshot won. The one after it deletes our chunks.
        writes.append(put(self._key("snapshot"), msgspec.json.encode(manifest)))
        writes.append(delete(self._key(f"chunks/{0:020}"), self._key(f"chunks/{position:020}")))
        if previous:
            writes.append(delete(self._entry_key(0), self._entry_key(previous.position + 1)))
        if self._write(view.status, conditions, writes) and previous and self._compact:
            with suppress(EtcdRefusal):  # Someone has compacted further.
                body = {"revision": previous.revision}
                self._gateway.call("kv/compaction", body, repeatable=True)

    def renew_lease(self, ttl_ms: int) -> None:
        ttl_s = -(-ttl_ms // 1000)
        if self._lease is not None and self._lease[1] == ttl_s:
            lease = self._lease[0]
            answer = self._gateway.call("lease/keepalive", {"ID": lease}, repeatable=True)
            if int(answer.get("TTL", 0)) > 0 and self._lease_holder() == lease:
                return
        lease = self._gateway.call("lease/grant", {"TTL": ttl_s}, repeatable=True)["ID"]
        body = {"success": [put(self._key("lease"), b"", lease=lease)]}
        self._gateway.call("kv/txn", body, repeatable=True)
        self._lease = (lease, ttl_s)

    def lease_is_held(self) -> bool:
        return self._lease_holder() is not None

    def status(self) -> StoreStatus:
        return self._decode(self._view().status)

    def change_status(self, old: StoreStatus, new: StoreStatus, head: int) -> bool:
        seen = self._view().status
        conditions = [holds(self._key("standing"), seen), self._head_is(head)]
        writes = [put(self._key("standing"), msgspec.json.encode(new))]
        return self._decode(seen) == old and self._commit(conditions, writes)

    def close(self) -> None:
        self._gateway.close()

    def _view(self, after: int | None = None) -> _View:
        reads = [get(self._key(name)) for name in ("standing", "head", "snapshot")]
        if after is not None:
            # Positions are dense, so the key range is the limit and etcd scans no further.
            first, end = self._entry_key(after + 1), self._entry_key(after + 1 + PAGE_ENTRIES)
            reads.append(get(first, end))
        answer = self._gateway.call("kv/txn", {"success": reads}, repeatable=True)
        found = pairs(answer)
        status, head, manifest = (value_of(each[0]) if each else None for each in found[:3])
        decoded = self._decode(status)
        if not self._migrating:
            require_live(self.address, decoded)
        if status is None and head is not None:
            raise self._damaged("it has a head and no status")
        self._status_seen = status
        entries = found[3] if after is not None else []
        return _View(status, int(head or 0), manifest, entries, int(answer["header"]["revision"]))

    def _follows(self, view: _View, after: int) -> bool:
        """Whether the view's entries begin just after this position. They are consecutive."""
        keys = [key_of(pair) for pair in view.entries]
        if not keys or keys[0] != self._entry_key(after + 1):
            return False
        if keys[-1] != self._entry_key(after + len(keys)):
            raise self._damaged(f"an entry after {after} is missing")
        return True

    def _download(self, manifest: _Manifest) -> bytes:
        """The chunks that are there: some are gone if the snapshot was replaced meanwhile."""
        chunks = (self._get(self._chunk_key(manifest, index)) for index in range(manifest.chunks))
        return b"".join(value_of(chunk) for chunk in chunks if chunk is not None)

    def _lease_holder(self) -> str | None:
        pair = self._get(self._key("lease"))
        return None if pair is None else str(pair.get("lease"))

    def _get(self, key: bytes) -> Json | None:
        (found,) = pairs(self._gateway.call("kv/txn", {"success": [get(key)]}, repeatable=True))
        return found[0] if found else None

    def _write(self, status: bytes | None, conditions: list[Json], writes: list[Json]) -> bool:
        """Commit unless the status has changed. A store's first write gives it one."""
        key = self._key("standing")
        if status is None:
            writes = [*writes, put(key, msgspec.json.encode(StoreStatus()))]
        return self._commit([holds(key, status), *conditions], writes)

    def _commit(self, conditions: list[Json], writes: list[Json]) -> bool:
        body = {"compare": conditions, "success": writes}
        return bool(self._gateway.call("kv/txn", body, repeatable=False).get("succeeded"))

    def _decode(self, status: bytes | None) -> StoreStatus:
        return StoreStatus() if status is None else decode_status(self.address, status)

    def _damaged(self, how: str) -> MillweirError:
        return MillweirError(
            f"the metadata at {self.address} is damaged: {how}; restore etcd from a backup"
        )

    def _head_is(self, head: int) -> Json:
        return holds(self._key("head"), str(head).encode() if head else None)

    def _put_head(self, head: int) -> Json:
        return put(self._key("head"), str(head).encode())

    def _entry_key(self, position: int) -> bytes:
        return self._key(f"entries/{position:020}")

    def _chunk_key(self, manifest: _Manifest, index: int) -> bytes:
        return self._key(f"chunks/{manifest.position:020}/{manifest.upload}/{index}")

    def _key(self, name: str) -> bytes:
        return self._prefix + name.encode()
