"""The APIs that describe and change topics, settings, quotas, users and ACLs."""
