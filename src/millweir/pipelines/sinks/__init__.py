"""Spark's writes: tasks stage rows in a topic or a table, and the driver commits them."""
