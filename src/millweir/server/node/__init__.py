"""The node: its connections, its APIs, and the wiring between the parts that decide."""
