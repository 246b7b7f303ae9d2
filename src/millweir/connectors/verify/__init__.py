"""Compares a sink connector's table with its source, while both are live."""
