"""The base of the parts that a node runs one of."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from millweir.server.metadata.image import Changes
from millweir.server.node.discovery import declared_in

if TYPE_CHECKING:
    from millweir.server.node.node import Node


class Service:
    """Made with its node, and started just before the node takes its first roles."""

    FEATURES: ClassVar[Mapping[str, int]] = {}
    """The Kafka features that it implements, with their levels, for ApiVersions."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def start(self) -> None:
        """Set timers and listen for roles."""

    def on_image(self, changes: Changes) -> None:
        """The image changed, and the replicas have followed it."""

    def stop(self) -> None:
        """Cancel what `start` began. The replicas are still open."""


@functools.cache
def service_classes() -> list[type[Service]]:
    found = (value for value in declared_in("millweir.server.node") if isinstance(value, type))
    services = (cls for cls in dict.fromkeys(found) if issubclass(cls, Service))
    wanted = (cls for cls in services if cls.__name__ not in ("Service", "Monitor"))
    return sorted(wanted, key=lambda cls: cls.__name__)
