"""Moves a cluster's metadata from one store to another, keeping every position.

The steps: claim the empty target, seal the source, copy, open the target. At no point do both
stores serve the cluster, and running it again after a failure at any point finishes the move.
"""

from __future__ import annotations

import os
import time
from contextlib import closing

from msgspec.structs import replace

from millweir.failure import MillweirError
from millweir.server.ports import StoreUnavailable
from millweir.server.runtime.blocking_store import BlockingStore, StoreStatus, require_live
from millweir.server.runtime.stores import open_blocking_store, sqlite_path

LEASE_WAIT_S = 10.0
LEASE_POLL_S = 0.2


def copy_store(source_url: str, target_url: str, *, lease_wait_s: float = LEASE_WAIT_S) -> int:
    """Returns the position of the last entry moved. The cluster's nodes must be stopped."""
    path = sqlite_path(source_url)
    if path is not None and not path.exists():
        raise MillweirError(f"there is no metadata at {source_url}; check the address")
    try:
        with (
            closing(open_blocking_store(source_url, migrating=True)) as source,
            closing(open_blocking_store(target_url, migrating=True)) as target,
        ):
            if source.status().state != "moved":
                _await_stopped_cluster(source, lease_wait_s)
                _seal(source, target)
            return _fill(source, target)
    except StoreUnavailable as error:
        raise MillweirError(
            f"the migration stopped: {error}; nothing is lost, run it again"
        ) from None


def _await_stopped_cluster(source: BlockingStore, wait_s: float) -> None:
    deadline = time.monotonic() + wait_s
    while source.lease_is_held():  # A lease in etcd outlives its holder by a moment.
        if time.monotonic() >= deadline:
            raise MillweirError(
                f"the cluster at {source.address} is running; stop its nodes, then migrate"
            )
        time.sleep(LEASE_POLL_S)


def _seal(source: BlockingStore, target: BlockingStore) -> None:
    status, head = source.status(), _head(source)
    require_live(source.address, status)
    if head == 0:
        raise MillweirError(f"there is no cluster at {source.address}; check the address")
    claim = _claim(target, source.address)
    _change(source, status, StoreStatus("moved", target.address, claim.migration), head)


def _claim(target: BlockingStore, origin: str) -> StoreStatus:
    status = target.status()
    resumed = status.state == "filling" and status.other == origin
    if _head(target) != 0 or not (resumed or status == StoreStatus()):
        raise MillweirError(f"{target.address} is already in use; migrate to an empty store")
    if resumed:
        return status
    claim = StoreStatus("filling", origin, os.urandom(16).hex())
    _change(target, status, claim, 0)
    return claim


def _fill(source: BlockingStore, target: BlockingStore) -> int:
    sealed, status = source.status(), target.status()
    if status.migration != sealed.migration:
        raise MillweirError(
            f"the cluster at {source.address} has already moved to {sealed.other}; "
            "finish that migration, or migrate from there"
        )
    head = _head(source)
    if status.state == "filling":
        while (position := _head(target)) < head:
            _copy_page(source, target, position)
        _change(target, status, replace(status, state="live"), head)
    return head


def _copy_page(source: BlockingStore, target: BlockingStore, position: int) -> None:
    page = source.read(position)
    if page.snapshot is not None:
        target.save_snapshot(*page.snapshot)
        position = page.snapshot[0]
    for expected_head, entry in enumerate(page.entries, position):
        if not target.append(expected_head, entry):
            return  # A write of an earlier attempt arrived late. Go on from the target's head.


def _change(store: BlockingStore, old: StoreStatus, new: StoreStatus, head: int) -> None:
    if not store.change_status(old, new, head):
        raise MillweirError(
            f"something else wrote to {store.address} during the migration; "
            "stop it and run the migration again"
        )


def _head(store: BlockingStore) -> int:
    return store.read(2**62).head
