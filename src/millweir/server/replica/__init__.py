"""One node's copies of partitions: who leads, what is committed, who is in sync."""
