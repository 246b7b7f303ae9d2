"""The HTTP port: the web console, /metrics and the probes. It runs as a node's companion."""
