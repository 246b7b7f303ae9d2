"""The rules of one replica, on a real log over a simulated disk."""

from random import Random
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.records.build import Record, build_batch
from millweir.server.log.config import LogConfig
from millweir.server.log.log import Log
from millweir.server.metadata.records import Partition
from millweir.server.pending import Pending
from millweir.server.replica.leadership import LAG_CHECKS
from millweir.server.replica.replica import Replica
from tests.system.simulation.clock import SimClock
from tests.system.simulation.disk import SimDisk

BROKER_EPOCH = 7


class Host:
    """Node 1, which holds a replica of a partition that nodes 2 and 3 hold too."""

    id = 1

    def __init__(self, hosts="abc", **config):
        self.clock = SimClock()
        self.disk = SimDisk(self.clock, Random(1))
        brokers = {
            id: SimpleNamespace(epoch=BROKER_EPOCH, host_id=host, fenced=False, shutting_down=False)
            for id, host in enumerate(hosts, 1)
        }
        self.image = SimpleNamespace(brokers=brokers)
        self.proposals = []
        self.failures = []
        self.fail = self.failures.append
        log = Log.open(self.disk, self.clock, "t-0", replace(LogConfig(), **config), clean=True)
        self.replica = Replica(self, "t", bytes(16), 0, log, 0)
        self.decide()

    def alter_isr(self, replica, isr):
        self.proposals.append((tuple(isr), Pending()))
        return self.proposals[-1][1]

    def decide(self, isr=(1, 2, 3), leader=1, epoch=0, min_isr=2):
        state = Partition((1, 2, 3), isr, leader=leader, leader_epoch=epoch, min_isr=min_isr)
        self.replica.take_role(state)
        self.replica.settle()

    def write(self, acks_all=True):
        batch = build_batch([Record(None, b"value")], timestamp=self.clock.wall_ms())
        end = self.replica.append(batch, acks_all=acks_all).last_offset + 1
        return self.replica.committed(end) if acks_all else self.replica.written(end)

    def fetch(self, *followers, at=None, broker_epoch=BROKER_EPOCH):
        for follower in followers:
            offset = self.replica.log.end_offset if at is None else at
            self.replica.note_fetch(follower, broker_epoch, 0, offset)

    def wait_out_the_lag(self):
        for _ in range(LAG_CHECKS + 1):
            self.replica.check_lag()


def test_a_write_commits_when_the_whole_isr_has_it():
    host = Host()
    ack = host.write()
    host.fetch(2)
    assert not ack.done
    host.fetch(3)
    assert ack.result() == ErrorCode.NONE
    assert host.replica.high_watermark == 1


def test_a_fetch_that_arrives_late_has_the_followers_session_report_again():
    host, stirs = Host(), []
    host.write()
    host.fetch(2)
    host.replica.watch(stirs.append)
    host.fetch(2)
    assert not stirs
    host.fetch(2, at=0)
    assert stirs


def test_a_deposed_leader_acknowledges_nothing():
    host = Host()
    ack = host.write()
    host.decide(leader=2, epoch=1)
    assert ack.result() == ErrorCode.NOT_LEADER_OR_FOLLOWER


def test_below_the_minimum_isr_nothing_is_accepted_or_committed():
    host = Host()
    ack = host.write()
    host.decide(isr=(1,))
    host.clock.advance(1000)
    assert not ack.done
    with pytest.raises(KafkaError, match=r"NOT_ENOUGH_REPLICAS.*min.insync.replicas is 2"):
        host.write()


def test_a_lagging_follower_counts_until_the_controller_removes_it():
    host = Host()
    ack = host.write()
    host.fetch(2)
    host.fetch(3, at=0)
    host.wait_out_the_lag()
    [(isr, answer)] = host.proposals
    assert isr == (1, 2)
    assert not ack.done
    host.decide(isr=isr)
    answer.resolve(ErrorCode.NONE)
    assert ack.result() == ErrorCode.NONE


def test_idle_followers_and_ones_that_keep_up_with_a_busy_leader_stay():
    host = Host()
    host.fetch(2, 3)
    host.wait_out_the_lag()
    for offset in range(3 * LAG_CHECKS):
        host.write()
        host.fetch(2, 3, at=offset)  # always one behind
        host.replica.check_lag()
    assert not host.proposals


def test_a_follower_that_is_asked_in_counts_at_once():
    host = Host()
    host.decide(isr=(1, 2))
    host.fetch(2, 3)
    assert [isr for isr, _ in host.proposals] == [(1, 2, 3)]
    ack = host.write()
    host.fetch(2)
    assert not ack.done


def test_a_follower_that_has_restarted_since_its_fetch_is_not_asked_in():
    host = Host()
    host.decide(isr=(1, 2))
    host.fetch(3, broker_epoch=BROKER_EPOCH - 1)
    assert not host.proposals


def test_a_new_leader_does_not_know_its_end_until_its_followers_have_reached_it():
    host = Host()
    host.write()
    host.decide(epoch=1)
    assert not host.replica.high_watermark_is_current
    host.fetch(2, 3)
    assert host.replica.high_watermark_is_current


@pytest.mark.parametrize(
    ("hosts", "config", "waits_for_the_disk"),
    [
        ("abc", {}, False),
        ("aab", {}, False),
        ("aaa", {}, True),
        ("aaa", {"flush_on_ack": "never"}, False),
        ("abc", {"flush_on_ack": "always"}, True),
        ("abc", {"flush_on_ack": "never", "flush_messages": 1}, True),
    ],
)
def test_an_acknowledged_record_is_on_another_host_or_on_disk(hosts, config, waits_for_the_disk):
    host = Host(hosts, **config)
    ack = host.write()
    host.fetch(2, 3)
    assert ack.done != waits_for_the_disk
    host.clock.wait(ack)
    assert host.replica.log.flushed_offset == int(waits_for_the_disk)


def test_acks_1_waits_for_the_disk_only_when_the_topic_asks():
    assert Host("aaa").write(acks_all=False) is None
    host = Host(flush_messages=2)
    assert host.write(acks_all=False) is None
    assert host.clock.wait(host.write(acks_all=False)) == ErrorCode.NONE
    assert host.replica.log.flushed_offset == 2


def test_flush_ms_bounds_how_long_a_record_stays_unflushed():
    host = Host(flush_ms=5000)
    host.write()
    host.clock.advance(2000)
    host.write()
    host.clock.advance(2000)
    assert host.replica.log.flushed_offset < 2
    host.clock.advance(2000)
    assert host.replica.log.flushed_offset == 2


def test_a_failed_fsync_stops_the_node_and_acknowledges_nothing():
    host = Host("aaa")
    host.decide(isr=(1,), min_isr=1)
    host.clock.wait(host.write())
    host.disk.fail_syncs = True
    ack = host.write()
    host.clock.advance(1000)
    assert isinstance(host.failures[0], OSError)
    assert not ack.done


def test_a_full_disk_never_leaves_a_followers_high_watermark_outside_its_log():
    host = Host()
    host.decide(leader=2, epoch=1)
    replica = host.replica
    replica.restart_at(1)
    total, free = host.disk.space()
    host.disk.capacity = total - free
    straddling = build_batch([Record(None, bytes(1000))] * 2, timestamp=host.clock.wall_ms())
    with pytest.raises(OSError):
        replica.append_fetched(bytes(straddling))
    assert replica.high_watermark == replica.log.end_offset == 0


@pytest.mark.parametrize(
    ("mistake", "invariant"),
    [
        (lambda host: host.decide(leader=2), "ONE_LEADER_PER_EPOCH"),
        (lambda host: host.decide(epoch=-1), "THE_LEADER_EPOCH_NEVER_FALLS"),
        (lambda host: host.replica.truncate_to_epoch(0, 0), "ONLY_A_FOLLOWER_COPIES_OR_TRUNCATES"),
    ],
)
def test_a_callers_mistake_trips_an_assertion(mistake, invariant):
    with pytest.raises(AssertionError, match=invariant):
        mistake(Host())
