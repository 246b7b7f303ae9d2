"""Avro, Protobuf and JSON Schema as languages: what a schema says, and which can read which."""
