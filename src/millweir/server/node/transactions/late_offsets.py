"""Wakes a librdkafka producer that has announced offsets for a transaction and does not send them.

Once it has dropped the node that it remembers as the group's coordinator, as after a restart or a
failover, it looks for the new one only when one of its connections opens or closes. Until then it
hangs, whatever its timeout. So its idle connection to this coordinator is closed, which costs a
healthy producer nothing but connecting again.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.messages.describe_producers import (
    DescribeProducersRequest,
    DescribeProducersResponse,
    TopicRequest,
)
from millweir.protocol.names import OFFSETS_TOPIC
from millweir.server.node.call import Caller
from millweir.server.node.environment import Environment
from millweir.server.node.peer import Peers
from millweir.server.node.transactions.wire import CALL_TIMEOUT_MS
from millweir.server.pending import Pending
from millweir.server.ports import Timer

MAX_SILENCE_MS = 2000
"""Over the second for which librdkafka does not repeat a search for a coordinator."""


class LateOffsets:
    def __init__(self, env: Environment, peers: Peers) -> None:
        self._env = env
        self._peers = peers
        self._timers: dict[Caller, Timer] = {}

    def stop(self) -> None:
        while self._timers:
            self._timers.popitem()[1].cancel()

    def expect(self, caller: Caller, producer_id: int, index: int) -> None:
        """The caller has just added this partition of the offsets topic to its transaction."""
        if (timer := self._timers.get(caller)) is not None:
            timer.cancel()
        check = partial(self._check, caller, caller.calls, producer_id, index)
        self._timers[caller] = self._env.clock.call_later(MAX_SILENCE_MS, check)

    def _check(self, caller: Caller, calls: int, producer_id: int, index: int) -> None:
        del self._timers[caller]
        topic = self._env.image.topics.get(OFFSETS_TOPIC)
        if caller.calls != calls or topic is None:
            return

        def decide(reply: Pending[DescribeProducersResponse]) -> None:
            if caller.calls != calls:
                return
            found = None if reply.error else reply.result().topics[0].partitions[0]
            if found is None or found.error_code:
                # There is no coordinator for it to find yet.
                self.expect(caller, producer_id, index)
            elif not any(
                each.producer_id == producer_id and each.current_txn_start_offset >= 0
                for each in found.active_producers
            ):
                caller.hang_up(f"producer {producer_id} may be stuck before it sends its offsets")

        request = DescribeProducersRequest([TopicRequest(OFFSETS_TOPIC, [index])])
        self._peers.call(topic.partitions[index].leader, request, 0, CALL_TIMEOUT_MS).then(decide)
