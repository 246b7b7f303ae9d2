"""One story a file, in a class of the file's name."""
