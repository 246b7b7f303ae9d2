"""Stands in for the `cython` module, for mypy and where the core runs as Python.

Each module of the core also has an `import cython` that never runs. The compiler reads it and
takes the name over, so Cython need not be installed at run time.
"""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

compiled = False


def cfunc(function: T) -> T:
    return function


inline = final = cclass = cfunc


def exceptval(value: int = 0, *, check: bool = False) -> Callable[[T], T]:
    return cfunc


class _NoGil:
    """Both a decorator and a context manager, as in Cython."""

    def __call__(self, function: T) -> T:
        return function

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        pass


nogil = gil = _NoGil()
