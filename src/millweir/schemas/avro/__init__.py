"""Avro's schemas: their syntax, their text in a registry, and the rules of resolution."""
