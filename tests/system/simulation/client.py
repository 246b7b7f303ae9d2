"""A Kafka client in the simulated world. It speaks the real protocol, byte for byte.

Like a real one it keeps to the leader it knows until that one fails it, so it finds stale leaders,
and it never goes back to an older leader epoch.
"""

from collections import deque

from millweir.protocol.errors import ErrorCode
from millweir.protocol.framing import decode_response, encode_request
from millweir.protocol.messages.find_coordinator import FindCoordinatorRequest
from millweir.protocol.messages.metadata import MetadataRequest, MetadataRequestTopic
from millweir.server.pending import Pending
from millweir.server.tasks import sleep
from tests.system.simulation.machine import PORT
from tests.system.simulation.violation import Invariant

TIMEOUT_MS = 1500
GROUP, TRANSACTION = 0, 1

TRY_ELSEWHERE = (
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode.UNKNOWN_TOPIC_ID,
    ErrorCode.LEADER_NOT_AVAILABLE,
    ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.FENCED_LEADER_EPOCH,
    ErrorCode.UNKNOWN_LEADER_EPOCH,
    ErrorCode.OFFSET_NOT_AVAILABLE,
    ErrorCode.REQUEST_TIMED_OUT,
    ErrorCode.NETWORK_EXCEPTION,
    ErrorCode.NOT_ENOUGH_REPLICAS,
    ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    ErrorCode.KAFKA_STORAGE_ERROR,
    ErrorCode.NOT_CONTROLLER,
    ErrorCode.NOT_COORDINATOR,
    ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
    ErrorCode.UNSTABLE_OFFSET_COMMIT,
    ErrorCode.CONCURRENT_TRANSACTIONS,
)
"""The errors on which Kafka's clients look up the cluster and try again."""


class Client:
    def __init__(self, world, name):
        self.name = name
        self.world = world
        self.random = world.random_for(f"client {name}")
        self._sockets = world.network.attach(name)
        self._connections = {}
        self._leaders = {}
        self._epochs = {}
        self._coordinators = {}
        self._backoff_ms = 0

    def send(self, node_id, request, version, timeout_ms=TIMEOUT_MS):
        """A `Pending` of the response, or of None if the connection fails or times out."""
        connection = self._connections.get(node_id)
        if connection is None or connection.closed:
            connection = self._connections[node_id] = _Connection(self._sockets, f"n{node_id}")
        return connection.call(request, version, self.name, timeout_ms)

    def any_node(self):
        return self.random.choice(self.world.machines).id

    def rest(self, longest_ms=600):
        return self.world.rest(self.random, longest_ms)

    def disconnect(self):
        for connection in self._connections.values():
            connection.close()

    async def leader(self, topic, index):
        """The id and epoch of the partition's leader, as far as this client knows."""
        while (topic, index) not in self._leaders:
            found = await self.metadata(topic)
            for each in found.partitions if found else ():
                key = (found.topic_id, each.partition_index)
                if each.leader_id >= 0 and each.leader_epoch >= self._epochs.get(key, 0):
                    self._epochs[key] = each.leader_epoch
                    self._leaders[topic, each.partition_index] = (each.leader_id, each.leader_epoch)
            if (topic, index) not in self._leaders:
                await self.back_off()
        return self._leaders[topic, index]

    async def metadata(self, topic):
        """What some node says of the topic, if one answers."""
        request = MetadataRequest([MetadataRequestTopic(name=topic)], False)
        response = await self.send(self.any_node(), request, 12, timeout_ms=300)
        return response and response.topics[0]

    async def coordinator(self, key, key_type=GROUP):
        while (key_type, key) not in self._coordinators:
            request = FindCoordinatorRequest(key, key_type)
            response = await self.send(self.any_node(), request, 3)
            if await self.accepts(response and response.error_code, ErrorCode.NONE):
                self._coordinators[key_type, key] = response.node_id
        return self._coordinators[key_type, key]

    async def accepts(self, code, *expected):
        """Whether a reply's code (None: no reply) is expected. If not, prepare to try again."""
        if code in expected:
            self._backoff_ms = 0
            return True
        Invariant.CLIENTS_GET_ONLY_EXPECTED_ERRORS.require(
            code is None or code in TRY_ELSEWHERE,
            lambda: f"{self.name} got {ErrorCode(code).name}",
        )
        self._leaders.clear()
        self._coordinators.clear()
        await self.back_off()
        return False

    def back_off(self):
        self._backoff_ms = min(500, 10 + 2 * self._backoff_ms)
        return sleep(self.world.clock, self.random.uniform(0, self._backoff_ms))


class _Connection:
    def __init__(self, sockets, host):
        self.closed = False
        self._clock = sockets.process
        self._link = sockets.connect(host, PORT, self)
        self._calls = deque()
        self._sent = 0

    def call(self, request, version, client_id, timeout_ms):
        self._sent += 1
        self._link.send(encode_request(request, version, self._sent, client_id))
        reply = Pending()
        timer = self._clock.call_later(timeout_ms, self.close)
        self._calls.append((self._sent, type(request), version, reply, timer))
        return reply

    def close(self):
        self.closed = True
        self._link.close()
        while self._calls:
            *_, reply, timer = self._calls.popleft()
            timer.cancel()
            reply.resolve(None)

    def on_frame(self, frame):
        sent, kind, version, reply, timer = self._calls.popleft()
        answered, response = decode_response(kind, version, memoryview(bytes(frame)))
        assert answered == sent, f"the reply to request {answered} came in place of {sent}"
        timer.cancel()
        reply.resolve(response)

    def on_drained(self):
        pass

    def on_closed(self, refused):
        self.close()
