"""The arithmetic of micro-batches and tasks."""

from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("pyspark")

import numpy as np

from millweir.client.ranges.offsets import Range, TopicIdPartition
from millweir.pipelines.source.cut import TimestampCut, cut_in_proportion
from millweir.pipelines.source.task import share_out


def partition(index):
    return TopicIdPartition("t", index, bytes(16))


def ranges_of(sizes):
    return [Range(partition(index), 5, 5 + size) for index, size in enumerate(sizes)]


# None is an offset without a record: a marker, an aborted record or a gap from compaction.
LOGS = st.lists(st.lists(st.none() | st.integers(-1, 12), max_size=30), min_size=2, max_size=4)


@settings(derandomize=True, deadline=None, database=None)
@given(LOGS, st.integers(1, 20), st.integers(1, 8))
def test_the_cut_always_advances_and_never_passes_over_an_earlier_record(logs, limit, fetch_size):
    def records(index, start, end):
        return [(n, logs[index][n]) for n in range(start, end) if logs[index][n] is not None]

    def read(wanted):
        if found := records(wanted.partition.index, wanted.start, wanted.end)[:fetch_size]:
            yield tuple(np.array(found, np.int64).T)

    cut = TimestampCut(read)
    starts = [0] * len(logs)
    while starts != [len(log) for log in logs]:
        ends = cut([Range(partition(n), starts[n], len(log)) for n, log in enumerate(logs)], limit)
        ends = [ends[partition(n)] for n in range(len(logs))]
        assert ends != starts
        taken, left = [], []
        for n, log in enumerate(logs):
            assert starts[n] <= ends[n] <= len(log)
            times = list(accumulate((time for _, time in records(n, starts[n], len(log))), max))
            count = len(records(n, starts[n], ends[n]))
            taken, left = taken + times[:count], left + times[count:]
        assert len(taken) <= limit
        assert not (taken and left) or max(taken) <= min(left)
        starts = ends


def test_equal_timestamps_are_shared_among_partitions():
    def read(wanted):
        yield np.arange(wanted.start, wanted.end), np.zeros(wanted.size, np.int64)

    assert list(TimestampCut(read)(ranges_of([100, 300]), 40).values()) == [15, 35]


def test_the_cut_in_proportion_takes_exactly_the_limit():
    assert list(cut_in_proportion(ranges_of([1, 1, 1, 0]), 2).values()) == [6, 6, 5, 5]
    assert list(cut_in_proportion(ranges_of([100, 300]), 40).values()) == [15, 35]


def test_small_ranges_share_a_task_and_large_ones_do_not():
    assert len(share_out(ranges_of([10] * 12), 1, None)) == 1
    assert len(share_out(ranges_of([10**6] * 12), 1, None)) == 12


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 60), max_size=6), st.integers(1, 9), st.none() | st.integers(1, 50))
def test_tasks_cover_each_offset_once(sizes, min_tasks, max_offsets):
    def offsets(ranges):
        return sorted((each.partition, n) for each in ranges for n in range(each.start, each.end))

    tasks = share_out(ranges_of(sizes), min_tasks, max_offsets)
    assert offsets(each for task in tasks for each in task) == offsets(ranges_of(sizes))
    assert len(tasks) >= min(min_tasks, sum(sizes))
    assert max_offsets is None or all(len(offsets(task)) <= max_offsets for task in tasks)
