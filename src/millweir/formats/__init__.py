"""How bytes become values: a record's by `value_format`, and a whole file's by `files`."""
