"""Delta tables, through `deltalake`."""
