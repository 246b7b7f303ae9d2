"""Sink connectors: a topic into any kind of table in `millweir.tables`, with no JVM."""
