"""A free loopback port that stays free while its server is down."""

from __future__ import annotations

from millweir.server.runtime.reservations import Reservation


class ReservedPort:
    def __init__(self) -> None:
        self._reservation = Reservation("127.0.0.1")
        self.number = self._reservation.number
        self.address = f"127.0.0.1:{self.number}"

    def release(self) -> None:
        self._reservation.close()
