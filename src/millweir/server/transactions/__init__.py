"""Transactions: the coordinator's rules, over one partition of `__transaction_state`."""
