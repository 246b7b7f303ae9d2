"""Finds what the node's modules declare."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterator


def declared_in(package_name: str) -> Iterator[object]:
    """The module-level values of each module under the package, in the order of their names."""
    package = importlib.import_module(package_name)
    found = pkgutil.walk_packages(package.__path__, f"{package_name}.")
    for name in sorted(module.name for module in found):
        yield from list(vars(importlib.import_module(name)).values())
