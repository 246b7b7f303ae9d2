"""A log whose earlier records are in the bucket: the partition's start, and the local one."""

from itertools import count

import pytest

from millweir.server.log import snapshot
from millweir.server.log.log import Past
from tests.support.logs import Rig
from tests.system.simulation.disk import Interrupted

STOPS = ("close", "crash", "power_loss")


def tiered(seed=0, **config):
    """Offsets 0 to 11, four to each leader epoch. The disk has those from 9 on."""
    rig = Rig(seed, **config)
    for offset in range(12):
        rig.epoch = offset // 4
        rig.send(7, offset)
        rig.log.roll()
    rig.log.drop_local(9)
    rig.settle()
    return rig


@pytest.mark.parametrize("how", STOPS)
def test_dropping_local_files_leaves_the_partitions_start_and_epochs(how):
    rig = tiered()
    rig.log.advance_start(2)
    rig.log.flush()
    rig.settle()
    log = rig.restart(how)
    assert (log.partition_start, log.start_offset, len(rig.names(".log"))) == (2, 9, 4)
    assert (log.epoch_at(2), log.end_of_epoch(0), log.end_of_epoch(1)) == (0, (0, 4), (1, 8))


def test_deleting_past_the_local_start_moves_both():
    rig = tiered()
    rig.log.advance_start(10)
    log = rig.restart("close")
    assert (log.partition_start, log.start_offset) == (10, 10)


def test_retention_of_local_files_does_not_take_the_history_before_them():
    rig = tiered(retention_bytes=1)
    rig.log.maintain(rig.log.end_offset)
    assert rig.log.partition_start == 0


def test_a_truncation_into_the_history_starts_over_at_the_partitions_start():
    rig = tiered()
    rig.log.advance_start(2)
    rig.log.truncate_to(6)
    assert (rig.log.partition_start, rig.log.start_offset, rig.log.end_offset) == (2, 2, 2)


@pytest.mark.parametrize("how", STOPS[1:])
def test_a_stop_while_a_log_starts_after_its_history_leaves_all_of_that_or_nothing(how):
    source = tiered()
    source.send(8, 0, transactional=True)
    producers = snapshot.encode(source.log.producers)
    for fuse in count(1):
        rig = Rig(fuse)
        rig.disk.fuse = fuse
        try:
            rig.log.restart_at(13, Past(2, [(0, 0), (1, 4), (2, 8)], snapshot.decode(producers)))
            is_done = True
        except Interrupted:
            is_done = False
        rig.disk.fuse = None
        log = rig.restart(how)
        if is_done or log.end_offset:
            assert (log.partition_start, log.start_offset, log.end_offset) == (2, 13, 13)
            assert (log.end_of_epoch(1), log.first_unstable_offset(13)) == ((1, 8), 12)
            assert rig.send(7, 11).duplicate
        else:
            assert (log.latest_epoch, len(log.producers)) == (-1, 0)
        if is_done:
            assert fuse > 5
            return
