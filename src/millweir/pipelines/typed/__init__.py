"""Typed topics: a record's value as columns, in any value format. Nothing here imports Spark."""
