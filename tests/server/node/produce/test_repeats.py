"""A request that takes a route gets the very reply that it would get without one."""

from random import Random

import pytest

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.framing import decode_request, encode_request, read_header
from millweir.protocol.messages.produce import (
    PartitionProduceData,
    ProduceRequest,
    TopicProduceData,
)
from millweir.records.build import Record, build_batch
from millweir.records.codecs import ZSTD
from millweir.server.node.call import Call, Caller
from millweir.server.node.produce.repeats import Repeats
from millweir.server.replica.replica import Replica
from tests.support.wire import batch_of
from tests.system.simulation.stage import TOPIC, play

# Around the lengths at which a batch's size takes another byte, and the largest that is routed.
SIZES = [0, 1, 57, 58, 59, 60, 300, 300, 15_850, 16_300, 20_000]


def batches(chance, now_ms):
    """Mostly good ones, of an idempotent producer."""
    sequence = 0
    while True:
        size = chance.choice(SIZES)
        options = {"timestamp": now_ms, "producer_id": 7, "producer_epoch": 0}
        records = [Record(None, chance.randbytes(size))]
        codec = chance.choice([0, 0, 0, ZSTD])
        good = bytes(build_batch(records, base_sequence=sequence, codec=codec, **options))
        sequence += 1
        yield good
        if chance.random() < 0.3:
            yield chance.choice(
                [
                    good,
                    good[:-1] + bytes([good[-1] ^ 1]),
                    good[:-1],
                    good[:60],
                    good * 2,
                    None,
                    bytes(build_batch(records, base_sequence=sequence + 5, **options)),
                    bytes(build_batch(records, base_sequence=0, transactional=True, **options)),
                ]
            )


def replies(version, acks, configs):
    found = []

    async def scene(stage):
        machine = stage.controller
        await stage.create([machine], {"segment.bytes": "100000", **configs})
        topic_id = machine.node.image.topics[TOPIC].id
        source = batches(Random(version), stage.world.clock.wall_ms())
        for _ in range(150):
            data = TopicProduceData(TOPIC, topic_id, [PartitionProduceData(0, next(source))])
            request = ProduceRequest(None, acks, 30_000, [data])
            found.append(await stage.client.send(machine.id, request, version))
        found.append(await stage.values())

    play(scene, layout="a")
    return found


@pytest.mark.parametrize("version", range(7, 14))
@pytest.mark.parametrize(
    ("acks", "configs"),
    [
        (-1, {"flush.on.ack": "never"}),
        (-1, {"flush.on.ack": "always"}),
        (1, {"message.timestamp.type": "LogAppendTime"}),
    ],
)
def test_the_replies_and_the_log_are_the_same(monkeypatch, version, acks, configs):
    routed, serve = [], Repeats.serve

    def noting(*arguments):
        routed.append(serve(*arguments))
        return routed[-1]

    monkeypatch.setattr(Repeats, "serve", noting)
    with_routes = replies(version, acks, configs)
    monkeypatch.setattr(Repeats, "learn", lambda *_: None)
    assert with_routes == replies(version, acks, configs)
    assert sum(each is not None for each in routed) > 50
    codes = {reply.responses[0].partition_responses[0].error_code for reply in with_routes[:-1]}
    assert {ErrorCode.NONE, ErrorCode.CORRUPT_MESSAGE, ErrorCode.INVALID_RECORD} <= codes


def test_a_route_ends_with_its_leadership():
    async def scene(stage):
        old, new = stage.cast[:2]
        await stage.create([old, new])
        for _ in range(40):
            assert await stage.write(old, [b"before"]) == ErrorCode.NONE
        await stage.hand_over([new, old])
        await stage.until(lambda: not stage.replica(old).is_leader)
        assert await stage.write(old, [b"after"]) == ErrorCode.NOT_LEADER_OR_FOLLOWER
        assert await stage.values() == [b"before"] * 40

    play(scene)


@pytest.mark.parametrize("version", [8, 9, 13])
@pytest.mark.parametrize("size", [10, 300])
def test_a_damaged_frame_takes_a_route_only_if_it_decodes_to_that_request(
    monkeypatch, version, size
):
    appended = []

    def refuse(_, batch, **__):
        appended.append(bytes(batch))
        raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR)

    def request_of(batch, topic_id):
        data = TopicProduceData(TOPIC, topic_id, [PartitionProduceData(0, batch)])
        return ProduceRequest(None, -1, 30_000, [data])

    def frame_of(request):
        return b"".join(encode_request(request, version, 5, "writer"))[4:]

    async def scene(stage):
        await stage.create([stage.controller])
        node = stage.controller.node
        topic_id = node.image.topics[TOPIC].id
        request = request_of(bytes(batch_of(bytes(size))), topic_id)
        whole, repeats, caller = frame_of(request), node.repeats, Caller("", "")
        opening = repeats.learn(
            Call(node.clock, caller, version, "writer"), request, memoryview(whole)
        )
        frames = [whole + bytes(extra) for extra in range(4)]
        for at in range(len(whole)):
            frames.append(whole[:at])
            frames += [whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :] for bit in (1, 128)]
        with monkeypatch.context() as patch:
            patch.setattr(Replica, "append", refuse)
            for frame in frames:
                node.meters[ProduceRequest.API_KEY].requests = 1
                if repeats.serve(caller, opening, memoryview(bytearray(frame)), True) is not None:
                    api_key, found_version, _, client_id, position = read_header(frame)
                    assert (api_key, found_version, client_id) == (0, version, "writer")
                    decoded = decode_request(ProduceRequest, version, frame, position)
                    assert frame_of(decoded) == frame_of(request_of(appended[-1], topic_id))
        assert size < len(appended) < len(frames)

    play(scene, layout="a")
