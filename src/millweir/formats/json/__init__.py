"""The JSON value format. `format.JsonFormat` is the way in."""
