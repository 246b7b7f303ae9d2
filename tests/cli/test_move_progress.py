from millweir.cli.cluster.moves import MoveProgress, _by_offsets
from millweir.server.node.monitoring.reports import SegmentReport


def test_what_a_new_replica_has_skipped_is_not_counted_as_left_to_copy():
    held = [(1, 0, 900, 9000), (1, 900, 1000, 1000), (2, 920, 950, 300)]
    segments = {(node, 0, rest[0]): SegmentReport(0, *rest) for node, *rest in held}
    move = _by_offsets(MoveProgress("t", 0, [2], [2], [1], 300, 10_000), segments)
    assert (move.copied_bytes, move.total_bytes) == (300, 800)
