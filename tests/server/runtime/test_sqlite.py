"""The SQLite log among several processes, and its refusals."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from millweir.failure import MillweirError
from millweir.server.ports import StoreUnavailable
from millweir.server.runtime import sqlite_log
from millweir.server.runtime.stores import sqlite_path
from tests.server.runtime.driver import append_all, read_all

APPENDER = """
import sys
from millweir.server.ports import StoreUnavailable
from millweir.server.runtime.stores import open_blocking_store
sys.stdin.read()
store = open_blocking_store(sys.argv[1])
for number in range(15):
    while True:
        try:
            if store.append(store.read(2**62).head, f"{sys.argv[2]} {number}".encode()):
                break
        except StoreUnavailable:
            pass
print("httpx" in sys.modules)
"""

LEASE_HOLDER = """
import sys
from millweir.server.runtime.stores import open_blocking_store
store = open_blocking_store(sys.argv[1])
store.renew_lease(3_600_000)
store.append(0, b"acknowledged")
print(flush=True)
sys.stdin.read()
"""


def python(program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def execute(driver, statement):
    with closing(sqlite3.connect(sqlite_path(driver.url))) as db, db:
        db.execute(statement)


def test_processes_that_start_together_share_one_log_without_loading_httpx(sqlite_driver):
    processes = [python(APPENDER, sqlite_driver.url, name) for name in "abcd"]
    for process in processes:
        process.stdin.close()
    for process in processes:
        with process:
            assert process.stdout.read() == b"False\n"
    _, entries = read_all(sqlite_driver, sqlite_driver.open())
    for name in (b"a", b"b", b"c", b"d"):
        written = [entry for entry in entries if entry.startswith(name)]
        assert written == [b"%s %d" % (name, number) for number in range(15)]


def test_a_killed_process_loses_its_lease_at_once_and_keeps_its_entries(sqlite_driver):
    log = sqlite_driver.open()
    with python(LEASE_HOLDER, sqlite_driver.url) as holder:
        holder.stdout.readline()
        assert sqlite_driver.wait(log.lease_is_held())
        holder.kill()
    assert not sqlite_driver.wait(log.lease_is_held())
    assert read_all(sqlite_driver, log) == (None, [b"acknowledged"])


def test_a_stuck_writer_holds_up_appends_only(sqlite_driver, monkeypatch):
    monkeypatch.setattr(sqlite_log, "BUSY_TIMEOUT_S", 0.05)
    log = sqlite_driver.open()
    with closing(sqlite3.connect(sqlite_path(sqlite_driver.url))) as stuck:
        stuck.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreUnavailable, match="locked"):
            sqlite_driver.wait(log.append(0, b"entry"))
        sqlite_driver.wait(log.renew_lease(1000))
        assert read_all(sqlite_driver, sqlite_driver.open()) == (None, [])
    assert sqlite_driver.wait(log.append(0, b"entry"))


def test_three_slashes_name_a_relative_path(sqlite_driver, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    append_all(sqlite_driver, sqlite_driver.open("sqlite:///new/m.db"), [b"entry"])
    absolute = sqlite_driver.open(f"sqlite:///{tmp_path}/new/m.db")
    assert read_all(sqlite_driver, absolute) == (None, [b"entry"])


def test_a_newer_format_is_refused(sqlite_driver):
    sqlite_driver.open().close()
    execute(sqlite_driver, """UPDATE log SET standing = '{"format": 2, "state": "new"}'""")
    with pytest.raises(MillweirError, match=r"format 2.*upgrade millweir"):
        sqlite_driver.open()


def test_another_programs_database_is_left_alone(sqlite_driver):
    execute(sqlite_driver, "CREATE TABLE photos (name TEXT)")
    before = sqlite_path(sqlite_driver.url).read_bytes()
    with pytest.raises(MillweirError, match="another program's database"):
        sqlite_driver.open()
    assert sqlite_path(sqlite_driver.url).read_bytes() == before


def test_a_file_that_is_no_database_is_refused(sqlite_driver):
    sqlite_path(sqlite_driver.url).write_text("some notes\n" * 100)
    with pytest.raises(MillweirError, match=r"metadata\.db: file is not a database"):
        sqlite_driver.open()


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("metadata.db", "not a metadata address"),
        ("sqlite://metadata.db", "not a metadata address"),
        ("sqlite:///", "not a metadata address"),
        ("etcd://127.0.0.1:2379", "no prefix"),
        ("etcd://127.0.0.1:99999/a", "not HOST:PORT"),
        ("etcd://127.0.0.1:2379,/a", "not HOST:PORT"),
        ("etcd://me:secret@127.0.0.1/a", "no user or password"),
        ("etcd://127.0.0.1/a?cacert=ca.pem", "none of the options"),
        ("etcd://127.0.0.1/a?tls=yes", "on or off"),
        ("etcd://127.0.0.1/a?key=key.pem", "key needs cert"),
        ("etcd://127.0.0.1/a?ca=missing.pem", r"ca=missing\.pem.*No such file"),
    ],
)
def test_a_bad_address_is_explained(sqlite_driver, url, problem):
    with pytest.raises(MillweirError, match=problem):
        sqlite_driver.open(url)
