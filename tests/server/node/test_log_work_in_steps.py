"""Work on many partitions or segments is spread over turns of the loop, and all gets done."""

from collections import Counter

import pytest

from millweir.protocol.messages.delete_records import (
    DeleteRecordsPartition,
    DeleteRecordsRequest,
    DeleteRecordsTopic,
)
from millweir.protocol.messages.delete_topics import DeleteTopicsRequest
from millweir.protocol.messages.fetch import FetchPartition, FetchRequest, FetchTopic
from millweir.records.build import Record, build_batch
from millweir.server.log.flusher import MAX_REMOVALS_A_TURN
from millweir.server.log.log import Log
from tests.support.logs import Rig
from tests.support.wire import values_in
from tests.system.simulation import requests
from tests.system.simulation.clock import ProcessClock
from tests.system.simulation.disk import SimDisk
from tests.system.simulation.stage import play

PARTITIONS = 300


@pytest.fixture
def calls_by_turn(monkeypatch):
    """Counts a method's calls in each callback that a clock makes."""
    turns, fire = [0], ProcessClock.fire

    def next_turn(clock, timer):
        turns[0] += 1
        fire(clock, timer)

    def count(cls, name):
        calls, plain = Counter(), getattr(cls, name)

        def counted(*arguments, **options):
            calls[turns[0]] += 1
            return plain(*arguments, **options)

        monkeypatch.setattr(cls, name, counted)
        return calls

    monkeypatch.setattr(ProcessClock, "fire", next_turn)
    return count


def test_a_topic_of_many_partitions_is_read_trimmed_and_deleted_in_steps(calls_by_turn):
    async def scene(stage):
        machine, indexes = stage.controller, range(PARTITIONS)
        await requests.create_topic(stage.client, "wide", PARTITIONS, {"retention.ms": 5000})
        await stage.until(lambda: sum(r.is_leader for r in machine.node.replicas) == PARTITIONS)
        replicas = list(machine.node.replicas)
        for replica in replicas:
            for value in b"one", b"two":
                replica.append(build_batch([Record(None, value)], timestamp=0))
        await stage.until(lambda: all(each.high_watermark == 2 for each in replicas))

        reads = calls_by_turn(Log, "locate")
        wanted = [FetchPartition(index, partition_max_bytes=1000) for index in indexes]
        request = FetchRequest(topics=[FetchTopic("wide", partitions=wanted)])
        [topic] = (await stage.client.send(machine.id, request, 12)).responses
        assert [values_in(each.records) for each in topic.partitions] == [[b"one", b"two"]] * 300
        assert max(reads.values()) <= 250

        moves = calls_by_turn(Log, "advance_start")
        topics = [DeleteRecordsTopic("wide", [DeleteRecordsPartition(at, 1) for at in indexes])]
        [topic] = (
            await stage.client.send(machine.id, DeleteRecordsRequest(topics, 9000), 2)
        ).topics
        assert [each.low_watermark for each in topic.partitions] == [1] * PARTITIONS
        rolls = calls_by_turn(Log, "roll")
        moves = dict(moves)
        await stage.until(lambda: replicas[-1].log.start_offset == 2)
        assert max(*moves.values(), *rolls.values()) <= 10

        deletions = calls_by_turn(Log, "delete")
        await stage.client.send(machine.id, DeleteTopicsRequest(topic_names=["wide"]), 5)
        await stage.until(lambda: deletions.total() == PARTITIONS)
        assert max(deletions.values()) <= 20
        assert not [name for name in machine.disk.names("") if name.startswith("wide")]

    play(scene, layout="a", settings={"log.retention.check.interval.ms": "10000"})


def test_many_segments_are_removed_in_steps(calls_by_turn):
    rig = Rig(segment_bytes=70)
    for _ in range(200):
        rig.append(b"v")
    rig.settle()
    removals = calls_by_turn(SimDisk, "remove")
    rig.log.advance_start(199)
    rig.settle()
    assert {name[:20] for name in rig.names() if name[0] == "0"} <= {f"{199:020}", f"{200:020}"}
    assert max(removals.values()) <= 4 * MAX_REMOVALS_A_TURN + 10
