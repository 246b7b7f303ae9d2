"""Log compaction: when (`plan`), how (`cleaner`), how far (`checkpoint`, `state`)."""
