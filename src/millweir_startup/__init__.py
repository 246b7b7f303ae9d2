"""An import hook that wraps pyspark's readers and writers: see `millweir.pipelines.calls`.

A program that only says `format("millweir")` imports nothing of ours, and its stream's
`partitionBy` would be lost. So `millweir.pth` imports this as Python starts. It imports nothing
until pyspark's readers and writers are imported.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MODULES = {
    f"pyspark.sql.{client}{kind}readwriter"
    for client in ("", "connect.")
    for kind in ("", "streaming.")
}


class _Finder:
    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "Any":
        if name not in _MODULES:
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path, target)
        if spec is not None:
            spec.loader = _Loader(spec.loader)
        return spec


class _Loader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        from millweir.pipelines.calls import watch_calls

        self._loader.exec_module(module)
        watch_calls()


sys.meta_path.insert(0, _Finder())
