"""Lag, metrics and alerts, as read from the nodes by a client."""
