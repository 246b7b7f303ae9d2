"""The APIs and background jobs that look after a node's logs and its data directory."""
