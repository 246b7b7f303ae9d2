"""Serves queues on the leader of a partition. The decisions are in `millweir.server.shares`."""
