"""Tiered storage: a node's side of the history in a bucket. Imported only if it has a URL."""
