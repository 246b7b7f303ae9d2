"""Keeping only each key's latest record: when (`plan`), how (`cleaner`), how far (`progress`)."""
