"""A partition's log on disk: segments, indexes, leader epochs, producer state and recovery."""
