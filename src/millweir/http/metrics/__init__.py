"""Prometheus metrics of one node."""
