"""The etcd log when members fail, over TLS, and as it ages."""

from contextlib import closing

import httpx
import pytest

from millweir.failure import MillweirError
from millweir.server.ports import StoreUnavailable
from millweir.server.runtime import etcd_gateway
from millweir.server.runtime.etcd_gateway import encoded, key_of
from millweir.server.runtime.etcd_log import EtcdStore
from tests.server.runtime.driver import RealDriver, append_all, numbered, read_all, retried
from tests.support.etcd import EtcdCluster, make_certificates


def prefix_of(driver):
    return b"/%s/" % driver.url.rpartition("/")[2].encode()


def under(prefix):
    return {"key": encoded(prefix), "range_end": encoded(prefix + b"\xff")}


def test_nothing_is_lost_when_the_leader_is_killed_or_a_member_hangs(
    etcd, etcd_driver, monkeypatch
):
    monkeypatch.setattr(etcd_gateway, "ANSWER_TIMEOUT_S", 1.0)
    leader = etcd.leader()
    leader_first = sorted(etcd.members, key=lambda member: member is not leader)
    endpoints = ",".join(member.endpoint for member in leader_first)
    url = f"etcd://{endpoints}{prefix_of(etcd_driver).decode()}"
    log = etcd_driver.open(url)
    append_all(etcd_driver, log, numbered(1, 5))
    leader.kill()
    append_all(etcd_driver, log, numbered(6, 10), head=5)
    etcd.start()
    leader.pause()
    log = etcd_driver.open(url)
    append_all(etcd_driver, log, numbered(11, 15), head=10)
    assert read_all(etcd_driver, log) == (None, numbered(1, 15))


def test_without_a_quorum_nothing_is_acknowledged_or_read(etcd, etcd_driver, monkeypatch):
    monkeypatch.setattr(etcd_gateway, "ANSWER_TIMEOUT_S", 0.5)
    log = etcd_driver.open()
    append_all(etcd_driver, log, numbered(1, 1))
    for member in etcd.members[1:]:
        member.kill()
    with pytest.raises(StoreUnavailable):
        etcd_driver.wait(log.append(1, b"entry 2"))
    with pytest.raises(StoreUnavailable, match=etcd.members[2].endpoint):
        etcd_driver.wait(log.read(0))
    etcd.start()
    append_all(etcd_driver, log, numbered(2, 3), head=1)
    assert read_all(etcd_driver, log) == (None, numbered(1, 3))


def test_an_append_whose_answer_is_lost_is_not_reported_as_refused(etcd_driver, monkeypatch):
    log = etcd_driver.open()
    post = httpx.Client.post

    def lose_the_answer(*arguments, **options):
        monkeypatch.undo()
        post(*arguments, **options)
        raise httpx.ReadTimeout("lost")

    monkeypatch.setattr(httpx.Client, "post", lose_the_answer)
    with pytest.raises(StoreUnavailable):
        etcd_driver.wait(log.append(0, b"entry"))
    assert read_all(etcd_driver, log) == (None, [b"entry"])


def test_a_snapshot_replaced_while_it_is_read_is_read_again(etcd_driver, monkeypatch):
    log = etcd_driver.open()
    append_all(etcd_driver, log, numbered(1, 4))
    for position in (1, 2):
        retried(etcd_driver, log.save_snapshot, position, b"old")
    download = EtcdStore._download

    def replace_first(store, manifest):
        monkeypatch.undo()
        store.save_snapshot(3, b"new")
        return download(store, manifest)

    monkeypatch.setattr(EtcdStore, "_download", replace_first)
    assert read_all(etcd_driver, log) == ((3, b"new"), numbered(4, 4))


@pytest.mark.parametrize("option", ["", "?compact=off", "?compact=on"])
def test_snapshots_bound_our_keys_and_compact_etcd_only_if_told_to(etcd, etcd_driver, option):
    log = etcd_driver.open(etcd_driver.url + option)
    keys, leader = under(prefix_of(etcd_driver)), etcd.leader()
    append_all(etcd_driver, log, numbered(1, 1))
    early = leader.call("kv/range", keys)["header"]["revision"]
    append_all(etcd_driver, log, numbered(2, 9), head=1)
    for position in (3, 6, 8):
        retried(etcd_driver, log.save_snapshot, position, b"state")
    kinds = [key_of(pair).split(b"/")[2] for pair in leader.call("kv/range", keys)["kvs"]]
    assert (kinds.count(b"entries"), kinds.count(b"chunks")) == (3, 1)
    history = leader.call("kv/range", {**keys, "revision": early})
    assert ("compacted" in history.get("message", "")) == (option == "?compact=on")


def test_clusters_under_different_prefixes_are_apart(etcd_driver):
    outer, inner = etcd_driver.open(), etcd_driver.open(f"{etcd_driver.url}/entries")
    append_all(etcd_driver, inner, [b"inner"])
    append_all(etcd_driver, outer, numbered(1, 3))
    for position in (1, 2):
        retried(etcd_driver, outer.save_snapshot, position, b"state")
    assert read_all(etcd_driver, inner) == (None, [b"inner"])


@pytest.mark.parametrize(
    ("status", "problem"),
    [(b'{"format": 2}', "upgrade millweir"), (b"tall", "something other than millweir's")],
)
def test_a_newer_format_and_foreign_keys_are_refused(etcd, etcd_driver, status, problem):
    key = prefix_of(etcd_driver) + b"standing"
    etcd.leader().call("kv/put", {"key": encoded(key), "value": encoded(status)})
    with pytest.raises(MillweirError, match=problem):
        retried(etcd_driver, etcd_driver.open().append, 0, b"entry")


def test_a_deleted_entry_is_reported_and_not_skipped(etcd, etcd_driver):
    log = etcd_driver.open()
    append_all(etcd_driver, log, numbered(1, 3))
    key = prefix_of(etcd_driver) + b"entries/%020d" % 2
    etcd.leader().call("kv/deleterange", {"key": encoded(key)})
    for after in (0, 1):
        with pytest.raises(MillweirError, match="damaged"):
            retried(etcd_driver, log.read, after)


def test_tls_checks_both_sides(tmp_path):
    ours, theirs = (make_certificates(tmp_path / name) for name in ("ours", "theirs"))
    with (
        EtcdCluster(tmp_path, members=1, certificates=ours) as etcd,
        closing(RealDriver(etcd.url())) as driver,
    ):
        append_all(driver, driver.open(), [b"entry"])
        assert read_all(driver, driver.open()) == (None, [b"entry"])
        untrusted = etcd.url().replace(f"ca={ours}", f"ca={theirs}")
        with pytest.raises(StoreUnavailable, match="CERTIFICATE_VERIFY_FAILED"):
            driver.wait(driver.open(untrusted).read(0))
        for refused in (etcd.url().partition("&")[0], etcd.url().partition("?")[0]):
            with pytest.raises(StoreUnavailable):
                driver.wait(driver.open(refused).read(0))


@pytest.mark.parametrize("tls", [False, True])
def test_an_etcd_with_users_enabled_is_explained_and_not_waited_for(tmp_path, tls):
    certificates = make_certificates(tmp_path / "pem") if tls else None
    with (
        EtcdCluster(tmp_path, members=1, certificates=certificates) as etcd,
        closing(RealDriver(etcd.url())) as driver,
    ):
        for method, body in (
            ("user/add", {"name": "root", "options": {"no_password": True}}),
            ("role/add", {"name": "root"}),
            ("user/grant", {"user": "root", "role": "root"}),
            ("enable", {}),
        ):
            assert "header" in etcd.members[0].call(f"auth/{method}", body)
        with pytest.raises(MillweirError, match="without users and roles"):
            driver.wait(driver.open().read(0))
