"""The rules of consumer groups and their offsets. `coordinator.GroupCoordinator` is the way in."""
