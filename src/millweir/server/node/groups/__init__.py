"""The APIs of consumer groups and their offsets. The rules are in `server.groups`."""
