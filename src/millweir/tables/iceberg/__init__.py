"""Apache Iceberg tables. pyiceberg has the catalogs and the formats; the commits are ours."""
