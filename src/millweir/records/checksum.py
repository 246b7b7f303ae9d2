"""CRC-32C, from the `crc32c` library.

Importing that package looks up its own version, which adds a tenth to the time that a node spends
on imports, and a megabyte. So its private extension module is loaded alone. If a release moves
that module, the public import is used instead.
"""

from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["crc32c"]


def _extension() -> ModuleType | None:
    package = find_spec("crc32c")
    places = package and package.submodule_search_locations
    spec = PathFinder.find_spec("crc32c._crc32c", places) if places else None
    if spec is None or spec.loader is None:
        return None
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING or (crc32c := getattr(_extension(), "crc32c", None)) is None:
    from crc32c import crc32c
