"""What the controller relies on, of every metadata log."""

from random import Random

import pytest

from tests.server.runtime.driver import SimulatedDriver, append_all, numbered, read_all, retried


@pytest.fixture(params=["simulated", "sqlite", "etcd"])
def driver(request):
    if request.param == "simulated":
        return SimulatedDriver()
    return request.getfixturevalue(f"{request.param}_driver")


@pytest.fixture
def log(driver):
    return driver.open()


def test_a_new_log_is_empty(driver, log):
    assert retried(driver, log.read, 0) == (None, [], 0)


def test_a_reader_gets_the_entries_after_its_position(driver, log):
    append_all(driver, log, [b"one", b"", b"\x00\xff"])
    other = driver.open()
    assert retried(driver, other.read, 0) == (None, [b"one", b"", b"\x00\xff"], 3)
    assert retried(driver, other.read, 2) == (None, [b"\x00\xff"], 3)
    assert retried(driver, other.read, 3) == (None, [], 3)
    assert retried(driver, other.read, 9) == (None, [], 3)


@pytest.mark.parametrize("expected_head", [0, 1, 3])
def test_an_append_at_any_other_head_changes_nothing(driver, log, expected_head):
    append_all(driver, log, numbered(1, 2))
    assert retried(driver, driver.open().append, expected_head, b"stale") is False
    assert read_all(driver, log) == (None, numbered(1, 2))


def test_of_racing_appends_exactly_one_wins(driver):
    logs = [driver.open() for _ in range(4)]
    winners = []
    for head in range(5):
        entries = [b"%d by %d" % (head, index) for index in range(len(logs))]
        racing = [log.append(head, entry) for log, entry in zip(logs, entries, strict=True)]
        winners += [entry for entry, race in zip(entries, racing, strict=True) if driver.wait(race)]
    assert read_all(driver, logs[0]) == (None, winners)
    assert len(winners) == 5


def test_a_long_log_comes_in_pages(driver, log):
    append_all(driver, log, numbered(1, 70))
    page = retried(driver, log.read, 0)
    assert page.head == 70
    assert 0 < len(page.entries) < 70
    assert read_all(driver, log) == (None, numbered(1, 70))


def test_an_entry_holds_512_kb_and_no_more(driver, log):
    entry = Random(1).randbytes(512 * 1024)
    append_all(driver, log, [entry])
    with pytest.raises(ValueError, match="is over"):
        log.append(1, entry + b"!")
    assert read_all(driver, log) == (None, [entry])


@pytest.mark.parametrize("size", [0, 10, 3_500_000])
def test_a_reader_behind_the_dropped_entries_starts_from_the_snapshot(driver, log, size):
    state = Random(2).randbytes(size)
    append_all(driver, log, numbered(1, 9))
    retried(driver, log.save_snapshot, 3, b"old")
    retried(driver, log.save_snapshot, 6, state)
    other = driver.open()
    assert read_all(driver, other) == ((6, state), numbered(7, 9))
    assert read_all(driver, other, after=2) == ((6, state), numbered(7, 9))
    assert read_all(driver, other, after=6) == (None, numbered(7, 9))


def test_a_snapshot_of_the_whole_log_keeps_its_head(driver, log):
    append_all(driver, log, numbered(1, 2))
    retried(driver, log.save_snapshot, 1, b"first")
    retried(driver, log.save_snapshot, 2, b"second")
    assert retried(driver, log.read, 0) == ((2, b"second"), [], 2)
    assert retried(driver, log.append, 0, b"stale") is False
    append_all(driver, log, [b"next"], head=2)
    assert read_all(driver, log) == ((2, b"second"), [b"next"])


def test_a_deposed_controllers_older_snapshot_is_ignored(driver, log):
    append_all(driver, log, numbered(1, 6))
    for position in (2, 5, 3, 5):
        retried(driver, log.save_snapshot, position, b"at %d" % position)
    assert read_all(driver, log) == ((5, b"at 5"), numbered(6, 6))


def test_the_log_outlives_its_writer(driver, log):
    append_all(driver, log, numbered(1, 3))
    log.close()
    assert read_all(driver, driver.open()) == (None, numbered(1, 3))


def test_a_lease_is_seen_by_others_until_it_runs_out(driver, log):
    other = driver.open()
    assert not retried(driver, other.lease_is_held)
    retried(driver, log.renew_lease, 60_000)
    assert retried(driver, other.lease_is_held)
    retried(driver, log.renew_lease, 200)
    driver.until(lambda: not retried(driver, other.lease_is_held), "the lease to run out")
    assert retried(driver, other.read, 0).head == 0


def test_a_controller_takes_its_lease_back_from_a_deposed_one(driver, log):
    deposed = driver.open()
    retried(driver, log.renew_lease, 60_000)
    retried(driver, deposed.renew_lease, 200)
    driver.until(lambda: not retried(driver, log.lease_is_held), "the lease to run out")
    retried(driver, log.renew_lease, 60_000)
    assert retried(driver, deposed.lease_is_held)
