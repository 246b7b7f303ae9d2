"""A node's directory is its owner's alone, and a node that loses it stops."""

import os
import shutil
import subprocess
from contextlib import closing, suppress

import pytest

import millweir
from millweir.client.errors import Unreachable
from millweir.failure import MillweirError
from millweir.server.runtime import data_dir, local_file
from millweir.server.runtime.disk import LocalDisk
from millweir.server.runtime.local_file import Displaced
from millweir.server.runtime.sqlite_log import SqliteStore
from tests.support.serving import serve_process
from tests.support.wire import WireTopic, batch_of

SEGMENT = f"events-0/{0:020}.log"


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def serving(directory, *flags):
    where = ["--listen=127.0.0.1:0", "--http=off", "--data-dir", directory]
    return serve_process(*where, *flags, stderr=subprocess.PIPE)


def open_to_others(*paths):
    return [path.name for path in paths if path.stat().st_mode & 0o077]


def test_all_that_a_node_stores_is_private_and_an_older_directory_becomes_so(tmp_path):
    data = tmp_path / "data"
    with (
        millweir.Broker(data_dir=data) as broker,
        closing(WireTopic(broker.bootstrap_servers, "events")) as topic,
    ):
        topic.append(b"salary")
        assert open_to_others(data, data / SEGMENT, *data.iterdir()) == []
    data.chmod(0o755)
    with millweir.Broker(data_dir=data) as broker:
        assert open_to_others(data) == []
        assert [record.value for record in broker.records("events")] == [b"salary"]
    with pytest.raises(MillweirError, match="holds a node's data"):
        millweir.Broker(3, data_dir=data).start()


@pytest.mark.parametrize("kind", ["home", "sticky", "working"])
def test_a_directory_that_serves_others_keeps_its_mode(tmp_path, monkeypatch, kind):
    mode = 0o1777 if kind == "sticky" else 0o755
    tmp_path.chmod(mode)
    if kind == "home":
        monkeypatch.setenv("HOME", str(tmp_path))
    if kind == "working":
        monkeypatch.chdir(tmp_path)
    for name in ("events-0", "photos-2030"):
        (tmp_path / name).mkdir()
    for name in ("events-0/partition.metadata", "node.json", "metadata.db", "notes.txt"):
        (tmp_path / name).touch()
    data_dir.prepare(tmp_path)
    assert tmp_path.stat().st_mode & 0o7777 == mode
    assert open_to_others(*sorted(tmp_path.iterdir())) == ["notes.txt", "photos-2030"]


def test_metadata_outside_a_data_directory_is_private_and_its_neighbours_are_not(tmp_path):
    tmp_path.chmod(0o755)
    with closing(SqliteStore(tmp_path / "cluster.db")) as store:
        store.append(0, b"keys")
        store.renew_lease(1000)
        assert open_to_others(tmp_path, *tmp_path.iterdir()) == [tmp_path.name]
    for name in ("cluster.db", "cluster.db-lease"):
        (tmp_path / name).chmod(0o644)
    with closing(SqliteStore(tmp_path / "cluster.db")):
        assert open_to_others(*tmp_path.iterdir()) == []


def remove(path):
    path.rename(aside := path.with_name("aside"))
    shutil.rmtree(aside) if aside.is_dir() else aside.unlink()


def replace_with_a_copy(path):
    path.rename(aside := path.with_name("aside"))
    (shutil.copytree if aside.is_dir() else shutil.copy)(aside, path)


@pytest.mark.parametrize(
    ("harm", "name"), [(remove, ""), (remove, "events-0"), (replace_with_a_copy, SEGMENT)]
)
def test_a_write_to_what_was_removed_or_replaced_is_not_acknowledged(tmp_path, harm, name):
    data = tmp_path / "data"
    with serving(data) as (process, address), closing(WireTopic(address, "events")) as topic:
        topic.append(b"before")
        harm(data / name)
        with suppress(Unreachable):
            assert topic.produce(batch_of(b"after")).error_code
        assert process.wait(60) == 1
        assert "was removed or replaced while in use" in process.stderr.read()
    assert data.exists() == bool(name)


def test_idle_workers_end_with_their_directory_and_start_no_empty_cluster(tmp_path):
    with serving(tmp_path / "data", "--workers=2") as (process, _):
        remove(tmp_path / "data")
        assert process.wait(120) == 1
        assert "was removed or replaced while in use" in process.stderr.read()
    assert list(tmp_path.iterdir()) == []


def replace_with_a_longer_one(path):
    remove(path)
    path.write_bytes(b"another node's records")


def shorten(path):
    os.truncate(path, 1)


@pytest.mark.parametrize("harm", [remove, replace_with_a_longer_one, shorten])
@pytest.mark.parametrize("others", [0, 8], ids=["open", "without a descriptor"])
def test_an_append_with_no_sync_notices_too(tmp_path, monkeypatch, harm, others):
    monkeypatch.setattr(local_file, "MAX_UNCHECKED_S", 0)
    reported = []
    local = LocalDisk(tmp_path, None, 4, reported.append)
    segment = local.open("0.log")
    segment.append(b"before")
    for number in range(others):
        local.open(f"{number}.index")
    assert (segment.descriptor is None) == bool(others)
    harm(tmp_path / "0.log")
    with pytest.raises(Displaced):
        segment.append(b"after")
    assert [error.filename for error in reported] == [str(tmp_path / "0.log")]


def test_nothing_is_changed_in_a_directory_that_took_the_place_of_ours(tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "node.json").write_text("theirs")
    local = LocalDisk(data, None, 4)
    replace_with_a_copy(data)
    for change in (local.remove, local.make_dir, lambda name: local.replace_file(name, b"ours")):
        with pytest.raises(Displaced):
            change("node.json")
    assert {path.name: path.read_text() for path in data.iterdir()} == {"node.json": "theirs"}


def test_metadata_that_was_removed_takes_no_entry(tmp_path):
    with closing(SqliteStore(tmp_path / "metadata.db")) as store:
        store.append(0, b"first")
        (tmp_path / "metadata.db").unlink()
        with pytest.raises(MillweirError, match="was removed or replaced"):
            store.append(1, b"second")
