"""Range reads: the records between two offsets of a partition, as Arrow batches."""
