"""What the Delta sink reads from the log itself, and the marks that it keeps beside it.

The log has each writer's last batch number, as an application transaction, and has no lasting place
for more. So the rest of a mark is a file named by that number, written before the commit.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
from deltalake import DeltaTable

from millweir.tables.sink import Batch, Mark, OutOfStep
from millweir.tables.staging import load, store, sync

_VERSION = 1


class _Proof(msgspec.Struct):
    version: int
    position: str
    counts_empty_batches: bool = True


class DeltaLog:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._proofs = directory / "_millweir" / "marks"

    def writers(self) -> set[str]:
        return {path.name.rpartition("_")[0] for path in self._proofs.glob("*.json")}

    def mark(self, table: DeltaTable, writer: str) -> Mark | None:
        if (number := table.transaction_version(writer)) is None:
            return None
        if (proof := self._proof(writer, number)) is not None:
            return Mark(number, proof.position, proof.counts_empty_batches)
        # With another batch's proof, the log has gone back. With none, release 0.1 wrote it.
        return Mark(number, counts_empty_batches=writer in self.writers())

    def require_not_restored(self, table: DeltaTable, writer: str, mark: Mark | None) -> None:
        """Delta's RESTORE takes back rows, and leaves the application transactions."""
        if mark is None:
            return
        restored_to = None
        for version, actions in self._back_from(table.version()):
            if _is_by(actions, writer):
                if restored_to is None or restored_to >= version:
                    return
                break
            info = {k: v for each in actions for k, v in each.get("commitInfo", {}).items()}
            if restored_to is None and info.get("operation") == "RESTORE":
                restored_to = int(info.get("operationParameters", {}).get("version") or -1)
        if restored_to is not None:
            raise OutOfStep(
                self._directory, f"was restored to a version before this job's batch {mark.number}"
            )

    def has_others_rows(self, table: DeltaTable, writer: str) -> bool:
        """Whether anybody has added rows since this writer's last commit."""
        for _, actions in self._back_from(table.version()):
            if _is_by(actions, writer):
                break
            if any(each.get("add", {}).get("dataChange") for each in actions):
                return True
        return False

    def prove(self, batch: Batch, last: Mark | None) -> None:
        self._proofs.mkdir(exist_ok=True)
        if last is not None and not last.counts_empty_batches:  # in case this commit fails
            store(self._proofs / f"{batch.writer}_{last.number}.json", _Proof(_VERSION, "", False))
        store(
            self._proofs / f"{batch.writer}_{batch.number}.json", _Proof(_VERSION, batch.position)
        )
        sync(self._proofs.parent)

    def forget_before(self, batch: Batch) -> None:
        for path in self._proofs.glob(f"{batch.writer}_*"):
            if path.stem != f"{batch.writer}_{batch.number}":
                path.unlink()

    def sync_from(self, version: int) -> None:
        """delta-rs syncs nothing, and whoever hears of a commit will not repeat its batch."""
        written = {self._entry(0).with_name("_last_checkpoint")}
        while (entry := self._entry(version)).exists():
            actions = _actions(entry)
            files = [each[kind] for each in actions for kind in ("add", "cdc") if kind in each]
            written |= {self._directory / unquote(file["path"]) for file in files}
            written |= {entry, entry.with_suffix(".checkpoint.parquet")}
            version += 1
        parents = {each for path in written for each in path.parents}
        for path in (*written, *(each for each in parents if each.is_relative_to(self._directory))):
            with suppress(FileNotFoundError):
                sync(path)

    def _proof(self, writer: str, number: int) -> _Proof | None:
        return load(self._proofs / f"{writer}_{number}.json", _Proof, _VERSION)

    def _back_from(self, version: int) -> Iterator[tuple[int, list[dict[str, Any]]]]:
        while (entry := self._entry(version)).exists():
            yield version, _actions(entry)
            version -= 1

    def _entry(self, version: int) -> Path:
        return self._directory / "_delta_log" / f"{version:020}.json"


def _actions(entry: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in entry.read_bytes().splitlines()]


def _is_by(actions: list[dict[str, Any]], writer: str) -> bool:
    return any(each.get("txn", {}).get("appId") == writer for each in actions)
