"""Replicas: one node's copies of partitions, their roles, high watermarks and ISRs."""
