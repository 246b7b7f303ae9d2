"""A service: a part of the node with background work, or state that follows the metadata."""

from __future__ import annotations

from millweir.server.metadata.image import Changes


class Service:
    """To add one, build it in `Node.__init__` and name it in the list of services there."""

    def start(self) -> None:
        """Set timers and listen for roles. Called just before the node takes its first roles."""

    def on_image(self, changes: Changes) -> None:
        """The metadata changed, and the replicas have already followed it."""

    def stop(self) -> None:
        """Cancel what `start` began. The replicas are still open."""
