"""Consumer groups and their offsets. Start at `coordinator.GroupCoordinator`."""
