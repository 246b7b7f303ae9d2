"""Moving a cluster's metadata to another store."""

import itertools
import re

import pytest

from millweir.failure import MillweirError
from millweir.server.ports import StoreUnavailable
from millweir.server.runtime.etcd_log import EtcdStore
from millweir.server.runtime.sqlite_log import SqliteStore
from millweir.server.runtime.store_copy import copy_store
from tests.server.runtime.driver import append_all, numbered, read_all, retried

CONTENTS = ((4, b"at 4"), numbered(5, 6))


def fill(driver, url=None):
    log = driver.open(url)
    append_all(driver, log, numbered(1, 6))
    for position in (2, 4):
        retried(driver, log.save_snapshot, position, b"at %d" % position)
    return log


def contents_if_usable(driver, url):
    try:
        return read_all(driver, driver.open(url))
    except MillweirError:
        return None


@pytest.mark.parametrize(("old", "new"), [("sqlite", "etcd"), ("etcd", "sqlite")])
def test_the_new_store_goes_on_and_the_old_one_points_to_it(request, old, new):
    source, target = (request.getfixturevalue(f"{kind}_driver") for kind in (old, new))
    forgotten_node = fill(source)
    assert copy_store(source.url, target.url) == 6
    log = target.open()
    assert read_all(target, log) == CONTENTS
    append_all(target, log, numbered(7, 7), head=6)
    directions = f"has moved .* pass --metadata {re.escape(target.url)}"
    with pytest.raises(MillweirError, match=directions):
        retried(source, forgotten_node.append, 6, b"split brain")
    with pytest.raises(MillweirError, match=directions):
        read_all(source, source.open())
    assert copy_store(source.url, target.url) == 6
    assert read_all(target, log, after=6) == (None, numbered(7, 7))


@pytest.mark.parametrize("takes_effect", [False, True])
def test_a_migration_that_stops_at_any_write_is_finished_by_the_next(
    etcd_driver, tmp_path, monkeypatch, takes_effect
):
    def failing_at(last, writes, write):
        def failing(*arguments):
            if next(writes) != last:
                return write(*arguments)
            if takes_effect:
                write(*arguments)
            raise StoreUnavailable("cut off")

        return failing

    for last in itertools.count():
        source, target = f"sqlite:///{tmp_path}/{last}.db", f"{etcd_driver.url}-{last}"
        fill(etcd_driver, source)
        with monkeypatch.context() as patch:
            writes = itertools.count()
            for store, name in ((EtcdStore, "_commit"), (SqliteStore, "change_status")):
                patch.setattr(store, name, failing_at(last, writes, getattr(store, name)))
            try:
                copy_store(source, target)
                break
            except MillweirError as error:
                assert "run it again" in str(error)
        usable = [contents_if_usable(etcd_driver, url) for url in (source, target)]
        assert usable in ([CONTENTS, (None, [])], [CONTENTS, None], [None, None], [None, CONTENTS])
        copy_store(source, target)
        assert contents_if_usable(etcd_driver, target) == CONTENTS
    assert last >= 7


def test_a_running_cluster_is_not_moved(sqlite_driver, tmp_path):
    log = fill(sqlite_driver)
    sqlite_driver.wait(log.renew_lease(3_600_000))
    with pytest.raises(MillweirError, match="stop its nodes"):
        copy_store(sqlite_driver.url, f"sqlite:///{tmp_path}/new.db", lease_wait_s=0)
    assert read_all(sqlite_driver, log) == CONTENTS


@pytest.mark.parametrize("name", ["taken.db", "metadata.db"])
def test_a_store_in_use_is_not_overwritten(sqlite_driver, tmp_path, name):
    logs = [fill(sqlite_driver), fill(sqlite_driver, f"sqlite:///{tmp_path}/taken.db")]
    with pytest.raises(MillweirError, match="already in use"):
        copy_store(sqlite_driver.url, f"sqlite:///{tmp_path}/{name}")
    assert [read_all(sqlite_driver, log) for log in logs] == [CONTENTS, CONTENTS]


def test_a_cluster_moves_to_one_place_only(sqlite_driver, tmp_path):
    fill(sqlite_driver)
    first, second = (f"sqlite:///{tmp_path}/{name}.db" for name in ("first", "second"))
    copy_store(sqlite_driver.url, first)
    with pytest.raises(MillweirError, match=r"already moved to .*first\.db"):
        copy_store(sqlite_driver.url, second)
    copy_store(first, second)
    assert contents_if_usable(sqlite_driver, second) == CONTENTS


def test_an_unreachable_target_leaves_the_source_in_use(sqlite_driver, etcd, etcd_driver):
    log = fill(sqlite_driver)
    etcd.kill()
    with pytest.raises(MillweirError, match="etcd did not answer"):
        copy_store(sqlite_driver.url, etcd_driver.url)
    assert read_all(sqlite_driver, log) == CONTENTS


def test_a_mistyped_source_is_not_created(tmp_path):
    with pytest.raises(MillweirError, match="no metadata at"):
        copy_store(f"sqlite:///{tmp_path}/typo.db", f"sqlite:///{tmp_path}/new.db")
    assert list(tmp_path.iterdir()) == []
