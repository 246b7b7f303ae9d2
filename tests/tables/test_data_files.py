"""Parquet objects, written by partition and read by ranges."""

import os
import pickle
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from millweir.buckets.bucket import BucketError, NoSuchObject
from millweir.buckets.directory import DirectoryBucket
from millweir.buckets.opening import open_bucket
from millweir.failure import MillweirError
from millweir.tables import data_files
from millweir.tables.data_files import Bounds, StoredFile, column_bounds, write_files
from tests.support.s3 import DENY


def test_rows_keep_their_partition_order_and_field_ids_when_memory_is_short(tmp_path, monkeypatch):
    monkeypatch.setattr(data_files, "ROW_GROUP_BYTES", 8000)
    monkeypatch.setattr(data_files, "MAX_OPEN_BYTES", 400_000)
    schema = pa.schema([pa.field("n", pa.int64(), metadata={"PARQUET:field_id": "7"}), ("p", "i4")])
    rows = pa.record_batch([range(3000), [n % 20 or None for n in range(3000)]], schema)
    files = write_files(
        DirectoryBucket(tmp_path), [rows], "{0[0]}/".format, lambda r: r.select(["p"]), omit=["p"]
    )
    found = {}
    for file in pickle.loads(pickle.dumps(files)):
        read = pq.read_table(tmp_path / file.key)
        assert (file.rows, file.size) == (len(read), (tmp_path / file.key).stat().st_size)
        assert read.schema.equals(schema.remove(1), check_metadata=True)
        found.setdefault(file.partition, []).extend(read["n"].to_pylist())
    assert found == {(p or None,): list(range(p, 3000, 20)) for p in range(20)}
    assert len(files) > 20


def test_a_file_is_rolled_at_its_size_and_has_its_bounds(tmp_path, monkeypatch):
    monkeypatch.setattr(data_files, "ROW_GROUP_BYTES", 1)
    days = pa.array([date(2030, 1, 2), None, date(2030, 1, 1)])
    far = pa.array([2**30] * 3, pa.date32())
    rows = pa.record_batch({"day": days, "none": pa.nulls(3, pa.int8()), "far": far})
    bucket = DirectoryBucket(tmp_path)
    assert len(write_files(bucket, [rows], lambda _: "", file_bytes=1)) == 3
    assert write_files(bucket, [rows[:0]], lambda _: "") == []
    [file] = write_files(bucket, [rows], lambda _: "")
    assert column_bounds(file.footer) == {
        "day": Bounds(date(2030, 1, 1), date(2030, 1, 2), True, True, 1),
        "none": Bounds(None, None, True, False, 3),
        "far": Bounds(None, None, False, True, 0),
    }


def test_only_the_chosen_columns_are_fetched_and_failures_keep_their_cause(s3):
    bucket = open_bucket(s3.url, "the test")
    rows = pa.record_batch({"n": range(100), "big": [os.urandom(20_000) for _ in range(100)]})
    [file] = write_files(bucket, [rows], lambda _: "data/")
    stored = StoredFile(bucket, file.key)
    assert pa.concat_tables(stored.row_groups(["n", "newer"])) == pa.table(rows.select(["n"]))
    assert sum(each.reply_bytes for each in s3.requests) < file.size / 4
    assert list(stored.batches()) == [rows]
    with s3.faulty(DENY), pytest.raises(BucketError, match="refuses"):
        write_files(bucket, [rows], lambda _: "")
    with stored.opened() as opened, pytest.raises(NoSuchObject):
        bucket.delete([file.key])
        opened.read()
    bucket.put("text", b"not Parquet at all")
    with pytest.raises(MillweirError, match="text cannot be read as Parquet"):
        StoredFile(bucket, "text").footer()
