"""No request of any API holds the serving thread for long.

The requests are made from each API's layout, so a new API or array is audited without being named.
"""

from functools import partial
from inspect import iscoroutinefunction
from typing import NamedTuple

import pytest

from millweir.protocol.framing import MAX_REQUEST_ELEMENTS
from millweir.protocol.layout import FieldKind, fields_of
from millweir.protocol.messages.find_coordinator import FindCoordinatorRequest
from millweir.protocol.messages.metadata import MetadataRequest
from millweir.server.metadata.settings.node import SOCKET_REQUEST_MAX_BYTES
from tests.support.apis import endpoints
from tests.support.holds import MAX_HOLD_MS, least_ms

QUICK_ELEMENTS, QUICK_BYTES = 12_000, 4 << 20
MAX_STRING = 0x7FFF
NAME = "audited"
"""Of the one topic, and of every group and transaction."""

# Defaults would make most handlers turn back at once.
VALUES = {
    "acks": 1,
    "coordinator_epoch": 0,
    "generation_id_or_member_epoch": -1,
    "group_instance_id": None,
    "max_bytes": 1 << 20,
    "member_id": "",
    "num_partitions": 1,
    "operation": 3,
    "partition_max_bytes": 1 << 20,
    "pattern_type": 3,
    "permission_type": 3,
    "principal": "User:audited",
    "producer_epoch": 0,
    "producer_id": 0,
    "rebalance_timeout_ms": 1000,
    "replication_factor": 1,
    "resource_pattern_type": 3,
    "resource_type": 2,
    "server_assignor": None,
    "session_timeout_ms": 10_000,
    "subscribed_topic_regex": None,
    "timeout_ms": 1000,
}
OWN_VALUES = {
    "ConsumerGroupHeartbeatRequest": {"member_id": NAME, "topic_partitions": []},
    "ShareGroupHeartbeatRequest": {"member_id": NAME},
    "ShareFetchRequest": {"member_id": "A" * 22, "forgotten_topics_data": []},
    "ShareAcknowledgeRequest": {"member_id": "A" * 22},
    "ProduceRequest": {"transactional_id": None},
}
INDEXES = ("index", "partition", "partition_index")


class Swelling(NamedTuple):
    """One array that has many elements, or one field of bytes that is long."""

    version: int
    path: tuple[str, ...]
    kind: FieldKind


def swellings(endpoint):
    found = {}
    for version in (endpoint.low, endpoint.high):
        for path, kind in _paths(endpoint.request, version):
            found[path] = Swelling(version, path, kind)
    return list(found.values()) or [Swelling(endpoint.high, (), FieldKind.FIXED)]


def _paths(struct, version):
    for field in fields_of(struct, version):
        if field.present and field.shape.kind in (FieldKind.ARRAY, FieldKind.BYTES):
            yield (field.name,), field.shape.kind
            if field.shape.kind is FieldKind.ARRAY and field.shape.element.kind is FieldKind.STRUCT:
                for path, kind in _paths(field.shape.element.element, version):
                    yield (field.name, *path), kind


class Maker:
    """Fills a request. Every array but the swollen one has one element."""

    def __init__(self, endpoint, swelling, topic_id):
        self._request = endpoint.request
        self._swelling = swelling
        self._topic_id = topic_id
        self._values = VALUES | OWN_VALUES.get(endpoint.request.__name__, {})
        self._fields = {}
        self._size = self._width = self.elements = self.strings = 0

    def make(self, size, width=0):
        """`size` elements or bytes. `width` pads the strings in the swollen array."""
        self._size, self._width, self.elements, self.strings = size, width, 0, 0
        return self._struct(self._request, self._swelling.path, 0)

    def _struct(self, cls, path, number):
        if cls not in self._fields:
            self._fields[cls] = [f for f in fields_of(cls, self._swelling.version) if f.present]
        values = {}
        for field in self._fields[cls]:
            if path[:1] == (field.name,):
                values[field.name] = self._swollen(field, path[1:])
            elif field.name in self._values:
                values[field.name] = self._values[field.name]
            elif (value := self._plain(field.name, field.shape, number)) is not None:
                values[field.name] = value
        return cls(**values)

    def _swollen(self, field, rest):
        if field.shape.kind is FieldKind.BYTES:
            return bytes(self._size)
        self.elements += 1 if rest else self._size
        if rest:
            return [self._struct(field.shape.element.element, rest, 0)]
        return [self._plain("index", field.shape.element, each) for each in range(self._size)]

    def _plain(self, name, shape, number):
        if shape.kind is FieldKind.STRING:
            self.strings += 1
            return f"{NAME}{number}".ljust(self._width, "x") if number else NAME
        if shape.kind is FieldKind.ARRAY:
            self.elements += 1
            return [self._plain("index", shape.element, 0)]
        if shape.kind is FieldKind.STRUCT:
            return self._struct(shape.element, (), number) if name == "index" else None
        if shape.code == "16s" and name in ("topic_id", "index"):
            by_name = self._request is MetadataRequest
            return None if by_name else number.to_bytes(16) if number else self._topic_id
        if shape.kind is FieldKind.FIXED and name in INDEXES:
            return number % 128 if shape.code == "b" else number
        return None


def largest_requests(endpoint, swelling, topic_id, elements, size):
    """With as many elements as allowed, and with as many bytes."""
    maker = Maker(endpoint, swelling, topic_id)
    room = min(size, endpoint.max_bytes or size) - 4096
    if swelling.kind is not FieldKind.ARRAY:
        yield maker.make(room)
        return
    maker.make(1)
    others, strings = maker.elements, maker.strings
    maker.make(2)
    each, strings = maker.elements - others, maker.strings - strings
    count = (min(elements, endpoint.max_elements) - others) // each
    yield maker.make(min(count, room // (16 * strings + 8)))
    if strings and (few := min(count, room // (strings * MAX_STRING + 200))):
        yield maker.make(few, MAX_STRING)


def longest_hold_ms(endpoint, swelling, elements, size, timed):
    topic_id = timed.create(NAME, 4)
    for key_type in (0, 1):
        timed.call(FindCoordinatorRequest(NAME, key_type), 3)
    timed.clock.advance(100)
    smallest = Maker(endpoint, swelling, topic_id).make(0)
    timed.call(smallest, swelling.version)  # which compiles the codecs
    requests = largest_requests(endpoint, swelling, topic_id, elements, size)
    return max(timed.hold_of(request, swelling.version)[1] for request in requests)


def audit(endpoint, elements, size):
    return {
        f"v{swelling.version} {'.'.join(swelling.path)}": least_ms(
            partial(longest_hold_ms, endpoint, swelling, elements, size)
        )
        for swelling in swellings(endpoint)
    }


def too_long(holds):
    return {title: ms for title, ms in holds.items() if ms > MAX_HOLD_MS}


every_api = pytest.mark.parametrize(
    "endpoint", endpoints().values(), ids=lambda each: each.request.__name__
)


def test_every_api_with_an_array_has_parts_or_steps_or_a_lower_limit():
    unbounded = [
        endpoint.request.__name__
        for endpoint in endpoints().values()
        if any(each.kind is FieldKind.ARRAY for each in swellings(endpoint))
        and endpoint.parts is None
        and not iscoroutinefunction(endpoint.handler)
        and endpoint.max_elements == MAX_REQUEST_ELEMENTS
    ]
    assert unbounded == []


@every_api
def test_a_large_request_holds_the_serving_thread_only_briefly(endpoint):
    assert too_long(audit(endpoint, QUICK_ELEMENTS, QUICK_BYTES)) == {}


@pytest.mark.soak
@every_api
def test_the_largest_request_holds_the_serving_thread_only_briefly(endpoint):
    size = SOCKET_REQUEST_MAX_BYTES.default
    assert too_long(audit(endpoint, endpoint.max_elements, int(size))) == {}
