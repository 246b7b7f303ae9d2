"""Protobuf values: to Arrow or objects, and back."""
