"""Avro's binary encoding: to Arrow or objects, and back."""
