"""A replica that has missed a producer's last batch takes its next, and still no old copy."""

import pytest

from millweir.protocol.errors import ErrorCode, KafkaError
from tests.support.compaction import CompactedRig
from tests.support.logs import Rig, stored_batches

DAY_MS = 86_400_000
ENDS = [None, "close", "crash", "without snapshots"]


def refusal(rig, *batch, **options):
    with pytest.raises(KafkaError) as refused:
        rig.send(*batch, **options)
    return refused.value.code


def go_through(rig, end):
    if end == "without snapshots":
        rig.stop("close")
        for name in rig.names(".snapshot"):
            rig.disk.remove(f"{rig.log.directory}/{name}")
        rig.open(clean=True)
    elif end:
        rig.restart(end)


@pytest.mark.parametrize("end", ENDS)
def test_a_marker_alone_tells_no_sequence_number_but_fences(end):
    rig = Rig()
    rig.end_transaction(7, commit=True, epoch=1)
    go_through(rig, end)
    assert refusal(rig, 7, 5, epoch=0) == ErrorCode.INVALID_PRODUCER_EPOCH
    assert rig.send(7, 5, epoch=1).base_offset == 1
    assert rig.send(7, 5, epoch=1).duplicate
    assert refusal(rig, 7, 7, epoch=1) == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER


@pytest.mark.parametrize("end", ENDS)
def test_an_epoch_that_a_marker_began_here_still_starts_at_0(end):
    rig = Rig()
    rig.send(7, 0, transactional=True)
    rig.end_transaction(7, commit=False, epoch=1)
    go_through(rig, end)
    assert refusal(rig, 7, 5, epoch=1) == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER


@pytest.mark.parametrize("end", ENDS)
def test_a_copy_that_lacks_a_silent_producers_last_batch_takes_its_next(end):
    leader, producer = CompactedRig(), {"producer_id": 7, "producer_epoch": 0}
    leader.put((b"gone too", b"old"), base_sequence=0, **producer)
    leader.put((b"stays", b"v"), base_sequence=1, **producer)
    leader.put((b"gone", b"old"), base_sequence=2, **producer)
    leader.put((b"gone", b"new"), (b"gone too", b"new"))
    leader.world.advance(2 * DAY_MS)
    leader.log.maintain(leader.log.end_offset)
    leader.seal()
    leader.clean()

    copy = Rig()
    copy.log.append_as_follower(b"".join(data for _, data in stored_batches(leader.log)))
    go_through(copy, end)
    assert copy.log.producers.get(7).last_sequence == 1
    assert copy.send(7, 1).duplicate
    assert refusal(copy, 7, 0, b"a", b"b") == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert copy.send(7, 3).base_offset == 5
    assert refusal(copy, 7, 5) == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER


def test_in_a_new_partition_a_batch_cannot_overtake_one_that_came_too_early():
    rig = Rig()
    assert refusal(rig, 7, 11) == ErrorCode.NOT_LEADER_OR_FOLLOWER
    rig.append(b"from someone else")
    assert refusal(rig, 7, 12) == ErrorCode.NOT_LEADER_OR_FOLLOWER
    assert refusal(rig, 7, 10) == ErrorCode.NOT_LEADER_OR_FOLLOWER
    assert [rig.send(7, sequence).base_offset for sequence in (10, 11, 12)] == [1, 2, 3]
