"""Share groups' APIs, and their queues on partition leaders. The rules are in `server.shares`."""
