"""The real machine behind the ports: the only home of the broker's I/O."""
