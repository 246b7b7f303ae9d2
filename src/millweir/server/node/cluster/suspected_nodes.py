"""Suspected nodes: this node has just lost its connection to them, but they are not fenced yet.

A client sees a leader die at the moment that its followers do, and asks at once who leads. Told
the dead one's name, librdkafka does not ask again for up to a second, which is many times what
the election takes. So such questions wait for the controller's decision, but never for long.

The dead node then stays among the brokers that such clients are told of, for a moment. If it goes
in the same reply that moves its partitions, librdkafka often drops their new leader along with it,
and again waits for its next scan.
"""

from __future__ import annotations

from millweir.server.metadata.image import ClusterImage
from millweir.server.metadata.records import BrokerRegistration
from millweir.server.pending import Pending
from millweir.server.ports import Clock

MAX_WAIT_MS = 500
LINGER_MS = 1500


class SuspectedNodes:
    def __init__(self, clock: Clock, image: ClusterImage) -> None:
        self.settled: Pending[None] = Pending.of(None)
        """Await this before telling a client where to go."""
        self._clock = clock
        self._image = image
        self._epochs: dict[int, int] = {}
        self._hung_up_at: dict[int, float] = {}

    def note_hang_up(self, node_id: int) -> None:
        broker = self._image.brokers.get(node_id)
        if broker is None or broker.fenced:
            return
        if self.settled.done:
            self._epochs.clear()
            settled: Pending[None] = Pending()
            self.settled = settled
            self._clock.call_later(MAX_WAIT_MS, lambda: settled.resolve(None))
        self._epochs[node_id] = broker.epoch
        self._hung_up_at[node_id] = self._clock.monotonic_ms()

    def just_fenced(self) -> list[BrokerRegistration]:
        since = self._clock.monotonic_ms() - LINGER_MS
        self._hung_up_at = {id: at for id, at in self._hung_up_at.items() if at > since}
        brokers = (self._image.brokers.get(id) for id in self._hung_up_at)
        return [broker for broker in brokers if broker is not None and broker.fenced]

    def on_image(self) -> None:
        if not self.settled.done and not any(
            self._epochs.get(broker.id) == broker.epoch and not broker.fenced
            for broker in self._image.brokers.values()
        ):
            self.settled.resolve(None)
