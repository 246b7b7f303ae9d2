"""The seeds with a bucket catch each planted mistake, by the invariant that it breaks."""

import pytest

from tests.system.simulation.bucket import planted
from tests.system.simulation.bucket.world import BucketWorld
from tests.system.simulation.violation import Invariant, Violation

MAX_SEEDS = 100

READ = Invariant.HISTORY_IS_READ_AS_IT_WAS_WRITTEN
UPLOAD = Invariant.NOTHING_LEAVES_A_DISK_BEFORE_ITS_UPLOAD
START = Invariant.ONLY_RETENTION_MOVES_THE_START
CHAIN = Invariant.A_MANIFEST_IS_THE_COMMITTED_LOG
FORWARDS = Invariant.A_MANIFEST_NEVER_GOES_BACK
GARBAGE = Invariant.ONLY_GARBAGE_IS_DELETED
CATCH_UP = Invariant.THE_BUCKET_CATCHES_UP
TAIL = Invariant.A_NEW_REPLICA_COPIES_ONLY_THE_TAIL
POINT = Invariant.THE_BUCKET_HOLDS_ITS_POINT
LAG = Invariant.THE_BACKUP_IS_WITHIN_ITS_LAG
RESTORE = Invariant.A_RESTORE_IS_CONSISTENT
SURVIVOR = Invariant.A_SURVIVOR_CHANGES_NOTHING

# With a seed that is known to catch it, and the layout, workloads and fault of that run.
CASES = [
    (planted.forgetting_aborts_in_later_pieces, READ, 4, "a", "", "cut_bucket"),
    (planted.searching_only_the_disk_by_time, READ, 1, "a", "", "kill"),
    (planted.freeing_the_disk_before_the_upload, UPLOAD, 0, "a", "", "flaky_bucket"),
    (planted.moving_the_start_with_the_local_start, START, 0, "a", "", "kill"),
    (planted.not_reading_an_upload_back, CHAIN, 0, "a", "", "noisy_bucket"),
    (planted.starting_the_chain_afresh_after_an_election, FORWARDS, 1, "a", "", "kill"),
    (planted.sweeping_up_a_later_writers_objects, GARBAGE, 0, "a", "", "jump_clock"),
    (planted.never_deleting_garbage, CATCH_UP, 0, "a", "", "kill"),
    (planted.copying_history_to_a_new_replica, TAIL, 0, "abc", "", "jump_clock"),
    (planted.publishing_a_point_before_its_uploads, POINT, 0, "a", "", "kill"),
    (planted.taking_points_too_seldom, LAG, 1, "a", "", "kill"),
    (planted.committing_what_was_open_at_the_cut, RESTORE, 1, "a", "", "kill"),
    (planted.leaving_a_group_ahead_of_its_data, RESTORE, 0, "a", "offsets", "kill"),
    (planted.compacting_past_the_point, RESTORE, 3, "a", "compaction", "flaky_bucket"),
    (planted.ignoring_a_restore, SURVIVOR, 2, "a", "", "kill"),
]


@pytest.mark.parametrize(("plant", "invariant", "known", "layout", "workloads", "fault"), CASES)
def test_a_planted_mistake_is_caught(
    monkeypatch, plant, invariant, known, layout, workloads, fault
):
    def run(seed):
        restores = 3 if invariant == RESTORE else 0
        world = BucketWorld(seed, layout=layout, workloads=workloads.split(), restores=restores)
        world.run(faults=[fault])

    plant(monkeypatch)
    # A seed means another run once the code changes, so the next ones may stand in.
    for seed in range(known, known + MAX_SEEDS):
        try:
            run(seed)
        except Violation as violation:
            if violation.invariant == invariant:
                break
    else:
        pytest.fail(f"{MAX_SEEDS} seeds did not notice {plant.__name__}")
    monkeypatch.undo()
    run(seed)
