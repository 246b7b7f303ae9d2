"""Cluster metadata: the log's records, the image that they add up to, and the settings."""
