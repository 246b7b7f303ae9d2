"""Lag and slot alerts, which a companion process of the controller posts to a webhook."""
