"""Transactions' APIs, markers and verification. The rules are in `server.transactions`."""
