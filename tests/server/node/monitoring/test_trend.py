"""Statuses, from simulated groups that are sampled as a node samples them by default."""

import random
from bisect import bisect_right
from itertools import groupby

import pytest

from millweir.protocol.messages.list_groups import ListedGroup
from millweir.server.node.monitoring.arrivals import Arrivals
from millweir.server.node.monitoring.reports import PartitionLag
from millweir.server.node.monitoring.trend import Trend
from millweir.server.pending import Pending
from millweir.server.tasks import spawn

WINDOW_MS = 60_000


def observe(trend, group, partitions, now_ms):
    observing = trend.observe(group, partitions, now_ms, WINDOW_MS, lambda: Pending.of(None))
    return spawn(None, observing).result()


def watch(written, read, seconds, *, commits_every=5, members=lambda t: True, protocol="consumer"):
    """The lag at every fifth second, of a group with these rates a second at each time."""
    trend, ends, lags = Trend(0), [], {}
    end = position = committed = 0
    for t in range(seconds):
        end += written(t)
        ends.append(end)
        position = min(end, position + read(t))
        if t % commits_every == 1:
            committed = position
        if t % 5 == 0:
            waited = t - bisect_right(ends, committed) if committed < end else 0
            partition = PartitionLag("t", 0, committed, end, end - committed, waited)
            group = ListedGroup("g", protocol, "Stable" if members(t) else "Empty", "classic")
            lags[t] = observe(trend, group, [partition], t * 1000)
    return lags


def story(lags, since=0):
    """The statuses that would be alerted on, in order."""
    settled = (lag.status for t, lag in lags.items() if lag.settled and t >= since)
    return [status for status, _ in groupby(settled)]


@pytest.mark.parametrize("commits_every", [2, 5, 7, 11])
def test_a_group_that_keeps_up_with_uneven_traffic_is_always_ok(commits_every):
    noise = random.Random(commits_every)
    lags = watch(lambda t: noise.randrange(2000), lambda t: 5000, 7200, commits_every=commits_every)
    assert story(lags) == ["ok"]


def test_a_large_steady_lag_is_ok_and_never_clears():
    lags = watch(lambda t: 100 if t else 1_000_000, lambda t: 100, 600)
    assert story(lags) == ["ok"]
    assert lags[595].records > 900_000
    assert lags[595].clears_in is None


@pytest.mark.parametrize("burst_at", [0, 203])
def test_a_burst_that_is_being_worked_off_is_ok_and_says_when_it_clears(burst_at):
    lags = watch(lambda t: 300_000 if t == burst_at else 100, lambda t: 1100, 700)
    assert story(lags) == ["ok"]
    at = burst_at // 5 * 5 + 100
    assert lags[at].clears_in == pytest.approx(lags[at].records / 1000, rel=0.05)
    assert lags[695].clears_in < 10


@pytest.mark.parametrize("read", [1, 5, 9])
def test_even_a_small_lag_is_growing_until_the_group_catches_up(read):
    lags = watch(lambda t: 10, lambda t: read if 100 < t < 1000 else 30, 1600)
    assert story(lags) == ["ok", "growing", "ok"]
    assert lags[995].clears_in is None


def test_members_that_do_not_commit_are_stalled_after_the_window():
    lags = watch(lambda t: 10, lambda t: 0 if 100 < t < 400 else 100, 600)
    assert story(lags) == ["ok", "stalled", "ok"]
    assert (lags[155].status, lags[170].status) == ("ok", "stalled")


def test_the_first_record_after_a_long_quiet_is_not_a_stall():
    assert story(watch(lambda t: t == 3002, lambda t: 1, 3100)) == ["ok"]


def test_a_group_without_members_is_stopped_at_once_but_a_restart_raises_no_alert():
    def running(t):
        return not (102 <= t < 130 or t >= 300)

    lags = watch(lambda t: 10, lambda t: 100 * running(t), 500, members=running)
    assert (lags[120].status, lags[120].settled) == ("stopped", False)
    assert story({t: lag for t, lag in lags.items() if t < 300}) == ["ok"]
    assert story(lags) == ["ok", "stopped"]


def test_a_consumer_that_keeps_crashing_is_one_alert():
    lags = watch(lambda t: 10, lambda t: 100 * (t < 100), 900, members=lambda t: t % 40 < 20)
    assert story(lags, since=200) == ["stopped"]


def test_a_job_without_members_is_ok_while_it_moves():
    job = {"members": lambda t: False, "protocol": ""}
    assert story(watch(lambda t: 10, lambda t: 20 * (t < 300), 600, **job)) == ["ok", "stopped"]
    assert story(watch(lambda t: 10, lambda t: 5, 600, **job)) == ["growing"]


def test_a_job_that_commits_every_few_minutes_is_learnt():
    job = {"members": lambda t: False, "protocol": "", "commits_every": 180}
    lags = watch(lambda t: 10, lambda t: 20 * (t < 3000), 4000, **job)
    assert story(lags, since=400) == ["ok", "stopped"]


def test_one_stuck_partition_stalls_a_group_that_moves_elsewhere():
    trend, group = Trend(0), ListedGroup("g", "consumer", "Stable", "classic")
    for t in range(0, 70, 5):
        partitions = [PartitionLag("t", 0, t, t + 1, 1, 0), PartitionLag("t", 1, 7, 8, 1, t)]
        lag = observe(trend, group, partitions, t * 1000)
    assert [lag.status, *(each.status for each in partitions)] == ["stalled", "ok", "stalled"]


def test_a_group_at_rest_keeps_two_samples():
    trend, group = Trend(0), ListedGroup("g", "consumer", "Empty", "classic")
    for t in range(0, 5000, 5):
        observe(trend, group, [PartitionLag("t", 0, 9, 9, 0, 0)], t * 1000)
    assert len(trend.history) == 2


def test_arrivals_stay_few_and_nearly_right_across_quiet_times():
    noise, arrivals, truth = random.Random(1), Arrivals(10), {}
    now_ms, end = 0, 10
    for _ in range(30_000):
        now_ms += 2000 if noise.random() < 0.999 else 3_600_000
        truth[end] = now_ms - 1000
        end += noise.randrange(1, 1000)
        arrivals.note(end, now_ms - 2000, now_ms)
    assert len(arrivals) < 250
    for offset, true_ms in truth.items():
        assert abs(arrivals.time_of(offset, now_ms) - true_ms) <= 2000 + (now_ms - true_ms) / 8
    assert arrivals.time_of(9, now_ms) is None


def test_arrivals_forget_what_was_truncated():
    arrivals = Arrivals(0)
    arrivals.note(10, 0, 2000)
    arrivals.note(20, 2000, 4000)
    arrivals.note(10, 4000, 6000)
    arrivals.note(20, 8000, 10_000)
    assert 8000 < arrivals.time_of(15, 0) < 10_000
