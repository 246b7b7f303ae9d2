"""Builds one Python function line by line: what the encoder's and decoder's compilers share.

Only names from our own message classes reach the source, never anything from the wire.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_MAX_KEPT_FORMATS = 128


class FunctionSource:
    def __init__(self, parameters: str, scope: dict[str, Any]) -> None:
        self._lines = [f"def function({parameters}):"]
        self._scope = dict(scope)
        self._depth = 1
        self._names = 0

    def variable(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def constant(self, value: object) -> str:
        """A name by which the function can reach `value`."""
        name = self.variable().upper()
        self._scope[name] = value
        return name

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.line(opening)
        self._depth += 1
        yield
        self._depth -= 1

    def compile(self, title: str) -> Any:
        exec(compile("\n".join(self._lines), f"<{title}>", "exec"), self._scope)
        return self._scope["function"]


class ArrayFormats(dict[int, struct.Struct]):
    """The format of n values of one fixed-width type, by n. Short ones are kept."""

    def __init__(self, code: str) -> None:
        self._code = code

    def __missing__(self, count: int) -> struct.Struct:
        layout = struct.Struct(f">{count}{self._code}")
        if count < _MAX_KEPT_FORMATS:
            self[count] = layout
        return layout
