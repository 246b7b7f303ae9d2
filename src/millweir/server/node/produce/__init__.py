"""The Produce API: checking batches, appending them, and waiting for their commit."""
