"""A request that cannot be understood closes its own connection, and no other."""

import socket
import struct
from contextlib import suppress

import pytest

from millweir.client.cluster import parse_bootstrap
from millweir.protocol import framing
from millweir.protocol.messages.metadata import MetadataRequest
from millweir.protocol.messages.produce import ProduceRequest
from tests.support.wire import batch_of, values_in


def framed(payload):
    return len(payload).to_bytes(4) + payload


def header(api_key, version):
    return struct.pack(">hhih", api_key, version, 1, 0)


def dial(bootstrap):
    return socket.create_connection(parse_bootstrap(bootstrap)[0], 60)


def next_frame(raw):
    with raw.makefile("rb") as replies:
        return replies.read(int.from_bytes(replies.read(4)))


MALFORMED = {
    "a negative size": b"\xff\xff\xff\xfe",
    "a size over the limit": (100 * 1024 * 1024 + 1).to_bytes(4),
    "an empty frame": framed(b""),
    "a cut header": framed(header(3, 1)[:5]),
    "a client id past the end": framed(struct.pack(">hhih", 3, 1, 1, 500)),
    "an unknown API": framed(header(999, 0)),
    "a negative API": framed(header(-1, 0)),
    "a version from the future": framed(header(3, 99) + bytes(8)),
    "a negative version": framed(header(3, -1) + bytes(8)),
    "a version that was retired": framed(header(1, 0) + bytes(16)),
    "no body": framed(header(3, 1)),
    "more elements than bytes": framed(header(3, 1) + (2**31 - 1).to_bytes(4)),
    "a string past the end": framed(header(3, 1) + struct.pack(">ih", 1, 500)),
    "a null where none may be": framed(header(3, 1) + struct.pack(">ih", 1, -1)),
    "an endless varint": framed(header(3, 12) + b"\x00" + b"\xff" * 20),
    "HTTP": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "TLS": b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
}


@pytest.mark.parametrize("fault", MALFORMED)
def test_a_malformed_request_closes_only_its_own_connection(topic, fault):
    with dial(topic.bootstrap) as raw:
        raw.sendall(MALFORMED[fault])
        with suppress(ConnectionResetError):
            assert raw.recv(1) == b""
    assert topic.append(b"a bystander") == 0


def test_a_produce_that_is_cut_short_writes_nothing(topic):
    frame = b"".join(framing.encode_request(topic.produce_request(batch_of(b"cut")), 7, 1, ""))
    for data in (frame[:-1], framed(frame[4:-1])):
        with dial(topic.bootstrap) as raw:
            raw.sendall(data)
            raw.shutdown(socket.SHUT_WR)
            with suppress(ConnectionResetError):
                assert raw.recv(1) == b""
    assert topic.append(b"whole") == 0


def test_a_request_that_arrives_byte_by_byte_is_served_and_blocks_nobody(topic):
    frame = b"".join(framing.encode_request(topic.produce_request(batch_of(b"slow")), 7, 1, ""))
    with dial(topic.bootstrap) as raw:
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in frame[:-1]:
            raw.sendall(bytes([byte]))
        topic.append(b"quick")
        raw.sendall(frame[-1:])
        framing.decode_response(ProduceRequest, 7, next_frame(raw))
    assert values_in(topic.fetch().records) == [b"quick", b"slow"]


@pytest.mark.parametrize(
    "payload",
    [
        header(3, 12) + b"\x01\x07\x02hi" + b"\x01\x00\x00" + b"\x01\x09\x01x",
        header(3, 12) + b"\x00" + b"\x01\x00\x00\x00" + b"trailing",
        struct.pack(">hhih", 3, 12, 1, -1) + b"\x00" + b"\x01\x00\x00\x00",
        struct.pack(">hhih", 3, 12, 1, 2) + b"\xff\xfe\x00" + b"\x01\x00\x00\x00",
    ],
    ids=["unknown tags", "trailing bytes", "a null client id", "a client id that is not UTF-8"],
)
def test_what_kafka_tolerates_is_served(bootstrap, payload):
    with dial(bootstrap) as raw:
        raw.sendall(framed(payload))
        number, response = framing.decode_response(MetadataRequest, 12, next_frame(raw))
    assert (number, len(response.brokers), response.topics) == (1, 1, [])
