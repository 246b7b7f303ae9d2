"""Tables of plain Parquet files."""
