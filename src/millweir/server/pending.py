"""A result that comes later, with no tie to an event loop.

The broker uses this in place of asyncio's futures so that the same code runs on real sockets and
under the simulator. Everything here belongs to one thread.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Generic, TypeVar

T = TypeVar("T")


class Pending(Generic[T]):
    """Settles once, with a value or an error; later attempts are ignored.

    Callbacks run inside the call that settles it. A coroutine that awaits it resumes on a later
    turn of the loop (see `tasks.spawn`), so it never re-enters the code that settled it.
    """

    __slots__ = ("_callbacks", "_value", "done", "error")

    _value: T

    def __init__(self) -> None:
        self.done = False
        self.error: BaseException | None = None
        self._callbacks: list[Callable[[Pending[T]], object]] = []

    @staticmethod
    def of(value: T) -> Pending[T]:
        pending: Pending[T] = Pending()
        pending.done = True
        pending._value = value
        return pending

    def resolve(self, value: T) -> None:
        if not self.done:
            self._value = value
            self._settle()

    def fail(self, error: BaseException) -> None:
        if not self.done:
            self.error = error
            self._settle()

    def follow(self, other: Pending[T]) -> None:
        """Settle as `other`, which is done, did. Fits `other.then(self.follow)`."""
        if other.error is None:
            self.resolve(other._value)
        else:
            self.fail(other.error)

    def then(self, callback: Callable[[Pending[T]], object]) -> None:
        """Call back when settled: at once, if it already is."""
        if self.done:
            callback(self)
        else:
            self._callbacks.append(callback)

    def result(self) -> T:
        if self.error is not None:
            raise self.error
        return self._value

    def __await__(self) -> Generator[Pending[T], None, T]:
        if not self.done:
            yield self
        return self.result()

    def _settle(self) -> None:
        self.done = True
        callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback(self)
