"""Marker hold: keeps a node's coordinators still while a backup point reads the partitions.

While it lasts, no transaction begins to write its markers, and none is completed, so that its
producer can't begin the next. A transaction that was decided before the hold then has all its
records below the high watermarks, and any other has no marker there.

A hold ends by itself if its controller is gone. Safety does not rest on that timer: `release` says
whether the hold lasted, and otherwise no point is taken.
"""

from __future__ import annotations

from collections.abc import Hashable

from millweir.server.pending import Pending
from millweir.server.ports import Clock, Timer

MAX_HOLD_MS = 3000


class MarkerHold:
    def __init__(self, clock: Clock) -> None:
        self.over: Pending[None] = Pending.of(None)
        """Done unless markers are being held back."""
        self._clock = clock
        self._cut: Hashable = None
        self._lasted = False
        self._timer: Timer | None = None

    def begin(self, cut: Hashable) -> None:
        """Does nothing more for a cut that has begun already."""
        if cut != self._cut:
            self._end()
            self._cut, self._lasted, self.over = cut, False, Pending()
            self._timer = self._clock.call_later(MAX_HOLD_MS, self._end)

    def release(self, cut: Hashable) -> bool:
        """Returns whether this cut's hold lasted until it was first released."""
        if cut != self._cut:
            return False
        self._lasted |= not self.over.done
        self._end()
        return self._lasted

    def _end(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self.over.resolve(None)
