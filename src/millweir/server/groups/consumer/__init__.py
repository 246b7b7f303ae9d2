"""The consumer protocol (KIP-848): the broker assigns, and heartbeats move the partitions."""
