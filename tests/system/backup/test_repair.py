"""What a restore does to a queue that is ahead of its partition."""

from millweir.records.build import Record, build_batch
from millweir.records.read import read_records
from millweir.server.coordination import CoordinatorRecord
from millweir.server.metadata.image import ClusterImage
from millweir.server.node.backup.repair import Repair
from millweir.server.shares.stored import ProgressKey, ProgressValue, StoredRun, decode, encode
from tests.support.logs import TOPIC_ID, Rig, stored_batches


def test_a_queue_goes_back_to_the_end_and_keeps_what_it_had_not_settled_before_that():
    log = Rig().log
    runs = [StoredRun(1, 2, 0, 1), StoredRun(4, 6, 0, 2), StoredRun(8, 8, 0, 1)]
    ahead, behind = ProgressKey("ahead", TOPIC_ID, 0), ProgressKey("behind", TOPIC_ID, 0)
    for key, value in ((ahead, ProgressValue(end=9, runs=runs)), (behind, ProgressValue(end=3))):
        batch = build_batch([Record(*encode(key, value))], timestamp=0)
        log.append_as_leader(batch, 0, from_client=False)

    Repair(log, 1, 0).move_groups_back(ClusterImage(), {(TOPIC_ID, 0): 5})

    [(header, data)] = stored_batches(log)[2:]
    [added] = read_records(data, 0, header)
    moved = ProgressValue(end=5, runs=[runs[0], StoredRun(4, 4, 0, 2)])
    assert decode(CoordinatorRecord(added.key, added.value)) == (ahead, moved)
