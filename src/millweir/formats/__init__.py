"""How bytes become values: a record's by a `ValueFormat`, and a whole file's by `files`."""
