"""Upkeep takes nothing from a table that another engine made, nor from files that it wrote."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from millweir.tables.iceberg import expiry, upkeep
from millweir.tables.spec import TableSpec
from tests.support.iceberg_table import NAME, PAIRS, numbered


@pytest.mark.parametrize("keeps_days", [None, 7])
def test_anothers_table_keeps_its_history_for_as_long_as_its_properties_say(
    table, monkeypatch, pass_days, keeps_days
):
    monkeypatch.setattr(upkeep, "COMMITS_A_ROUND", 2)
    monkeypatch.setattr(expiry, "MAX_LISTED_SNAPSHOTS", 1)
    properties = {"write.metadata.previous-versions-max": "1"}
    if keeps_days:
        properties["history.expire.max-snapshot-age-ms"] = str(keeps_days * 86_400_000)
    table.catalog.create_namespace("shop")
    first = table.catalog.create_table(NAME, PAIRS, properties=properties).metadata_location
    table.fill(0, 1, 2)
    assert len(table.load().snapshots()) == 3
    pass_days(30)
    table.fill(3)
    assert len(table.load().snapshots()) == (2 if keeps_days else 4)
    assert table.load().io.new_input(first).exists()


def test_files_that_a_user_added_are_neither_joined_nor_deleted(table, monkeypatch, tmp_path):
    monkeypatch.setattr(upkeep, "COMMITS_A_ROUND", 1)
    table.fill(0)
    theirs = [tmp_path / f"{id}.parquet" for id in range(1, 6)]
    for file in theirs:
        pq.write_table(pa.table({"id": [int(file.stem)], "n": [0]}), file)
    table.load().add_files(list(map(str, theirs)))
    table.change(numbered(1), TableSpec(PAIRS), [(6, 0)])
    assert set(map(str, theirs)) < table.files()
    table.change(numbered(2), TableSpec(PAIRS, overwrite=True, keep_snapshots_ms=0), [(7, 0)])
    assert (len(table.load().snapshots()), table.leftovers()) == (1, [])
    assert all(file.exists() for file in theirs)
