"""JSON that has a JSON Schema. `codec.JsonSchemaCodec` is the way in."""
