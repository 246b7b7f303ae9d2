"""Producer state that is rebuilt from damaged batches is right, or is known to be unknown."""

import pytest

from millweir.server.log import snapshot
from tests.server.log.test_damage import flip, segment_name
from tests.support.logs import Rig, stored_batches

CHECKSUM_AT = 17


def written():
    """A plain producer, an ended and an open transaction, and a batch with no producer."""
    rig = Rig()
    rig.send(1, 0, b"a" * 600)
    rig.send(2, 0, transactional=True)
    rig.end_transaction(2, commit=False, coordinator_epoch=3)
    rig.send(3, 0, b"a", b"b", transactional=True)
    rig.append(b"plain")
    rig.send(1, 1, b"b" * 600)
    return rig


def rebuilt(rig):
    contents = rig.log.contents
    contents.rebuild_producers([])
    return snapshot.encode(contents.producers), contents.producers.ended


@pytest.mark.parametrize("number", range(6))
def test_no_flipped_bit_under_the_checksum_changes_the_state(number):
    rig = written()
    sizes = [header.size for header, _ in stored_batches(rig.log)]
    expected, position = rebuilt(rig), sum(sizes[:number])
    for at in range(CHECKSUM_AT, min(sizes[number], 90)):
        for bit in range(8):
            flip(rig, 0, position + at, bit)
            assert rebuilt(rig) == expected, (at, bit)
            flip(rig, 0, position + at, bit)


def test_a_truncation_believes_no_header_that_a_lost_sector_reaches():
    rig = written()
    rig.append(b"to be cut")
    position = sum(header.size for header, _ in stored_batches(rig.log)[:5])
    rig.disk.find(segment_name(0)).data[position + 45 : position + 557] = bytes(512)
    rig.log.truncate_to(7)
    assert sorted(rig.log.producers.by_id) == [1, 2, 3]
    assert rig.send(1, 2).base_offset == 7
