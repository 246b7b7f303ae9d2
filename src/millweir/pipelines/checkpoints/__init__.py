"""A stream's checkpoint in a bucket."""
