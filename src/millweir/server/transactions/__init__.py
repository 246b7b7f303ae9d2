"""The transaction coordinator: pure decisions over one partition of `__transaction_state`."""
