"""Delta tables: their log and files are read and written here, through a `Bucket`."""
