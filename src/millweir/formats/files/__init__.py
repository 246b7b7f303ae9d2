"""Files as people save them, read as records. `formats.read_rows` is the way in."""
