"""What delta-rs does for us: checkpoints, deletion vectors and a table's rules.

It commits nothing to a user's table. Where the reply to its conditional write is lost, it takes its
own entry for another writer's and commits the same files again.
"""

import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError

from millweir.buckets.bucket import Bucket
from millweir.buckets.cloud import CloudBucket, allows_http
from millweir.buckets.opening import PATIENCE_S
from millweir.failure import MillweirError
from millweir.tables.delta.layout import Layout
from millweir.tables.delta.log import (
    LAST_CHECKPOINT,
    LOG,
    Checkpoint,
    Json,
    Snapshot,
    encoded,
    entry_key,
)


def require_plain_path(bucket: Bucket) -> None:
    if unquote(bucket.url) != bucket.url:
        raise MillweirError(
            f"delta-rs would read {bucket} as {unquote(bucket.url)}; choose a directory without a"
            " % in its path"
        )


def write_checkpoint(snapshot: Snapshot) -> None:
    """Has delta-rs build a checkpoint from a scratch copy of the log, and stores that.

    So it is written through the `Bucket`: durably, and never over one that somebody is reading.
    """
    bucket, key = snapshot.bucket, f"{LOG}/{snapshot.version:020}.checkpoint.parquet"
    with tempfile.TemporaryDirectory() as directory:
        (scratch := Path(directory)).joinpath(LOG, "_sidecars").mkdir(parents=True)
        for each in snapshot.checkpoint.objects:
            (scratch / each.key).write_bytes(bucket.read(each.key, 0, each.size))
        for version, entry in enumerate(snapshot.entries, snapshot.checkpoint.version + 1):
            (scratch / entry_key(version)).write_bytes(encoded(entry))
        DeltaTable(scratch).create_checkpoint()
        actions = pq.ParquetFile(scratch / key).read()
    # delta-rs compresses nothing, and a stream's checkpoint names a week of removed files.
    data = pa.BufferOutputStream()
    pq.write_table(actions, data, compression="zstd", store_schema=False, write_statistics=False)
    if bucket.swap(key, data.getvalue().to_pybytes(), None) and (stored := bucket.stat(key)):
        Checkpoint(bucket, snapshot.version, [stored]).keep_head(snapshot.head)
        hint = {"version": snapshot.version, "size": len(actions)}
        bucket.put(LAST_CHECKPOINT, json.dumps(hint).encode())


def selections(snapshot: Snapshot) -> dict[str, pa.BooleanArray]:
    """By the key of each file that has a deletion vector, which of its rows are left."""
    found = {}
    with _opened(snapshot) as table:
        root = unquote(urlsplit(table.table_uri).path).rstrip("/")
        for rows in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
            for url, selection in zip(rows["filepath"], rows["selection_vector"], strict=True):
                key = unquote(urlsplit(url.as_py()).path).removeprefix(f"{root}/")
                found[key] = pa.concat_arrays([selection.values])  # a copy, to pickle only that
    return found


def checked(
    pieces: Iterable[pa.Table], layout: Layout, protocol: Json, table: Bucket
) -> Iterator[pa.Table]:
    """The rows, with the generated columns that they lack, if the table's rules allow them.

    The rules are SQL, so delta-rs writes each piece to a scratch table that has the same.
    """

    def unmapped(described: Json) -> Json:
        return {k: v for k, v in described.items() if not k.startswith("delta.columnMapping.")}

    metadata = layout.metadata | {
        "schemaString": json.dumps(
            json.loads(layout.metadata["schemaString"], object_hook=unmapped)
        ),
        "partitionColumns": [],
        "configuration": {k: v for k, v in layout.properties.items() if ".constraints." in k},
    }
    for piece in filter(len, pieces):
        with tempfile.TemporaryDirectory() as scratch:
            entry = [{"protocol": protocol}, {"metaData": metadata}]
            Path(scratch, LOG).mkdir()
            Path(scratch, entry_key(0)).write_bytes(encoded(entry))
            try:
                write_deltalake(scratch, piece, mode="append")
                if piece.num_columns < len(layout.columns):
                    piece = pa.table(DeltaTable(scratch).scan()).cast(layout.columns)
            except Exception as error:  # delta-rs raises nothing narrower for some rules
                raise MillweirError(f"cannot write to {table}: {error}") from None
        yield piece


@contextmanager
def _opened(snapshot: Snapshot) -> Iterator[DeltaTable]:
    bucket, options = snapshot.bucket, {}
    if isinstance(bucket, CloudBucket):
        options = bucket.credentials.options()
        options |= {
            "allow_http": str(allows_http(options)).lower(),
            "retry_timeout": f"{PATIENCE_S}s",
        }
    try:
        yield DeltaTable(bucket.url, snapshot.version, options)
    except (DeltaError, OSError, pa.ArrowException) as error:
        text = bucket.credentials.scrubbed(str(error)) if isinstance(bucket, CloudBucket) else error
        raise MillweirError(f"delta-rs cannot use the table {bucket}: {text}") from None
