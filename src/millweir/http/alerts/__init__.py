"""Lag, slot and bucket alerts, which a companion process of the controller posts to a webhook."""
