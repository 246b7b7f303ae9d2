"""Where `cluster restore` builds a cluster: an empty data directory and an empty metadata store.

    check both -> mark both as being restored -> (the logs are written) -> fill and open the store
    -> remove the directory's mark

No node starts on a directory or a store that is marked. So after a kill at any step the same
command can be run again: it empties what it finds marked, and begins anew.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec.structs import replace

from millweir.buckets.directory import sync
from millweir.failure import MillweirError
from millweir.server.ports import StoreUnavailable
from millweir.server.runtime import data_dir
from millweir.server.runtime.blocking_store import RESTORE, BlockingStore, StoreStatus
from millweir.server.runtime.stores import open_blocking_store, sqlite_path

_NOT_DATA = (".lock", "lost+found")


class RestoreTarget:
    def __init__(self, directory: Path, metadata: str | None, node_ids: range) -> None:
        self.node_dirs = {
            each: directory if len(node_ids) == 1 else data_dir.worker_dir(directory, each)
            for each in node_ids
        }
        self._directory = directory
        self._metadata = metadata or data_dir.own_metadata(directory)
        self._mark = directory / data_dir.RESTORING
        self._lock: int | None = None
        self._claim = StoreStatus("filling", RESTORE, os.urandom(16).hex())

    def check(self) -> None:
        """Raise unless both are empty, or left by a restore that was stopped. Changes nothing."""
        directory = self._directory
        data_dir.refuse_url(directory)
        try:
            names = set(os.listdir(directory)) - set(_NOT_DATA) if directory.exists() else set()
        except OSError as error:
            raise MillweirError(f"can't restore into {directory}: {error.strerror}") from None
        if names and data_dir.RESTORING not in names:
            raise MillweirError(f"{directory} is not empty; restore into a new --data-dir")
        path = sqlite_path(self._metadata)
        if path is None or (path.exists() and not self._holds(path)):
            with self._store() as store:
                self._require_unused(store)

    def begin(self) -> None:
        self._lock = data_dir.lock_to_restore(self._directory)
        self.check()
        with self._mark.open("a") as mark:  # Each attempt adds its name.
            print(self._claim.migration, file=mark)
        sync(self._mark)
        sync(self._directory)
        for entry in self._directory.iterdir():
            if entry.name not in (*_NOT_DATA, data_dir.RESTORING):
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        with self._store() as store:
            self._change(store, self._require_unused(store), self._claim)
        for each in self.node_dirs.values():
            each.mkdir(0o700, exist_ok=True)

    def finish(self, snapshot: bytes) -> None:
        sync(self._directory)
        with self._store() as store:
            if store.status() == self._claim:
                store.save_snapshot(_head(store) + 1, snapshot)
            self._change(store, self._claim, replace(self._claim, state="live"))
        self._mark.unlink()
        sync(self._directory)

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)

    def _holds(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self._directory.resolve())

    def _require_unused(self, store: BlockingStore) -> StoreStatus:
        status = store.status()
        attempts = self._mark.read_text().split() if self._mark.exists() else []
        is_unfinished = status.other == RESTORE and (
            status.state == "filling" or (status.state == "live" and status.migration in attempts)
        )
        if not is_unfinished and (status != StoreStatus() or _head(store)):
            raise MillweirError(
                f"{store.address} is already in use; restore into an empty store, "
                "such as a new prefix in etcd"
            )
        return status

    def _change(self, store: BlockingStore, old: StoreStatus, new: StoreStatus) -> None:
        if not store.change_status(old, new, _head(store)):
            raise MillweirError(
                f"something else wrote to {store.address} during the restore; "
                "stop it and run the restore again"
            )

    @contextmanager
    def _store(self) -> Iterator[BlockingStore]:
        try:
            with closing(open_blocking_store(self._metadata, migrating=True)) as store:
                yield store
        except StoreUnavailable as error:
            raise MillweirError(
                f"the metadata store does not answer ({error}); check --metadata, and run the "
                "restore again"
            ) from None


def _head(store: BlockingStore) -> int:
    return store.read(2**62).head
