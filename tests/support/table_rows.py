"""The rows of a Parquet or Delta table, in order, or None while it can't be read."""

import duckdb
from deltalake import DeltaTable


def parquet_rows(directory):
    try:
        query = "FROM read_parquet(?) ORDER BY ALL"
        return duckdb.connect().execute(query, [f"{directory}/*.parquet"]).fetchall()
    except duckdb.Error:  # not there yet, or a file was replaced under the reader
        return None


def delta_rows(directory):
    if DeltaTable.is_deltatable(str(directory)):
        rows = DeltaTable(directory).to_pyarrow_table(engine="datafusion").to_pylist()
        return sorted(tuple(row.values()) for row in rows)
