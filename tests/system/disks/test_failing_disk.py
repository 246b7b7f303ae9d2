"""A real node on a disk that fills up or fails, and on a directory that is not its to use."""

import shutil
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

import millweir as package
from millweir.client.errors import Unreachable
from millweir.protocol.errors import ErrorCode
from tests.support.programs import millweir, require
from tests.support.serving import MILLWEIR, serve_process
from tests.support.waiting import wait_until
from tests.support.wire import WireTopic, batch_of, values_in

SERVE = ["serve", "--listen", "127.0.0.1:0", "--data-dir"]
FAILING_FSYNC = """
import errno, os, runpy, sys
trigger, sync = sys.argv.pop(1), os.fdatasync
def failing(fileno):
    if os.path.exists(trigger):
        raise OSError(errno.EIO, os.strerror(errno.EIO))
    sync(fileno)
os.fdatasync = failing
runpy.run_module("millweir", run_name="__main__")
"""


def serving(program, directory, *flags):
    where = ["--listen=127.0.0.1:0", "--data-dir", directory]
    return serve_process(*where, *flags, program=program, stderr=subprocess.PIPE)


@pytest.fixture
def small_disk(tmp_path):
    """A node on a file system of 4 MiB, mounted in its own namespace, and a way in from here."""
    mounted = [require("unshare"), "--user", "--map-root-user", "--mount", "sh", "-c"]
    mounted += ['mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@"', tmp_path]
    if subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no mount namespace")
    settings = ["--set", "log.retention.check.interval.ms=100"]
    with serving([*mounted, *MILLWEIR], tmp_path / "data", *settings) as (process, address):
        yield process, address, Path(f"/proc/{process.pid}/root{tmp_path}")


def test_a_full_disk_refuses_writes_serves_reads_and_recovers_by_itself(small_disk):
    process, address, root = small_disk
    (root / "ballast").write_bytes(bytes(2 << 20))
    topic = WireTopic(address, "events", config={"segment.bytes": 300_000})
    untouched = WireTopic(address, "untouched")
    with closing(topic), closing(untouched):
        sent = []
        for size in (100_000, 3000, 100):
            while not (code := topic.produce(batch_of(bytes(size))).error_code):
                sent.append(bytes(size))
            assert code == ErrorCode.KAFKA_STORAGE_ERROR
        assert untouched.produce(batch_of(bytes(9000))).error_code == ErrorCode.KAFKA_STORAGE_ERROR
        read = []
        while len(read) < topic.end():
            read += values_in(topic.fetch(len(read)).records)
        assert read == sent != []

        (root / "ballast").unlink()
        assert (topic.append(b"after"), untouched.append(b"first")) == (len(sent), 0)
        assert values_in(topic.fetch(len(sent)).records) == [b"after"]
    assert process.poll() is None


def test_produce_names_a_full_disk_and_a_trim_satisfies_the_doctor(small_disk, tmp_path_factory):
    _, address, _ = small_disk
    lines = tmp_path_factory.mktemp("input") / "lines.txt"
    lines.write_text(("x" * 999 + "\n") * 5000)
    produce = ("produce", "big", lines, "-b", address, "-X", "message.timeout.ms=3000")
    assert "the disk of node 1 is full" in millweir(*produce, check=False).stderr
    done = millweir("topic", "trim", "big", "--all", "--yes", "-b", address)
    assert "MiB on disk" in done.stdout
    assert millweir("doctor", "-b", address).returncode == 0


def test_retention_frees_a_full_disk(small_disk):
    _, address, _ = small_disk
    config = {"segment.bytes": 300_000, "retention.ms": 3000}
    with closing(WireTopic(address, "events", config=config)) as topic:

        def fills_up(size):
            """Bounded, since retention may make room faster than a busy machine writes."""
            codes = (topic.produce(batch_of(bytes(size))).error_code for _ in range(40))
            return ErrorCode.KAFKA_STORAGE_ERROR in codes

        wait_until(lambda: all(map(fills_up, (200_000, 20_000, 2000, 100))), "a full disk")
        wait_until(lambda: not topic.produce(batch_of(bytes(200_000))).error_code, "room")
        assert topic.list_offset(-2).offset > 0


@pytest.fixture
def lasting_small_disk(tmp_path):
    """A file system of 16 MiB that outlasts its nodes: the way to run one there, and a way in."""
    holder = [require("unshare"), "--user", "--map-root-user", "--mount", "sh", "-c"]
    holder += ['mount -t tmpfs -o size=16m tmpfs "$0" && echo && cat', tmp_path]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        if not process.stdout.readline():
            pytest.skip("this machine allows no mount namespace")
        enter = [require("nsenter"), f"--target={process.pid}", "--user", "--mount"]
        inside = Path(f"/proc/{process.pid}/root{tmp_path}")
        yield [*enter, "--preserve-credentials", *MILLWEIR], inside


def test_on_a_full_disk_a_node_starts_and_topics_can_be_cut_and_deleted(
    lasting_small_disk, tmp_path
):
    program, root = lasting_small_disk
    flags = [tmp_path / "data", "--set=log.retention.check.interval.ms=100"]

    def fill():
        with (root / "ballast").open("ab", buffering=0) as ballast, suppress(OSError):
            while True:
                ballast.write(bytes(4096))
        assert shutil.disk_usage(root).free == 0

    with serving(program, *flags) as (process, address):
        for name in ("deleted", "shortened", "trimmed", "kept"):
            with closing(WireTopic(address, name)) as topic:
                topic.append(bytes(900_000))
        fill()
        process.kill()
    fill()
    with serving(program, *flags) as (process, _):
        fill()
        process.terminate()
        assert process.wait(60) == 0
    fill()
    with serving(program, *flags) as (_, address):
        for command in (
            ["delete", "deleted", "--yes"],
            ["alter", "shortened", "--set=retention.ms=1"],
            ["trim", "trimmed", "--all", "--yes"],
        ):
            fill()
            millweir("topic", *command, "-b", address)
            wait_until(lambda: shutil.disk_usage(root).free > 400_000, f"room after {command}")
        with closing(WireTopic(address, "kept", exists=True)) as topic:
            assert topic.append(b"after") == 1
            assert values_in(topic.fetch().records) == [bytes(900_000), b"after"]


@pytest.mark.skipif(sys.platform != "linux", reason="macOS syncs by another call")
def test_a_failed_fsync_stops_the_node_and_acknowledges_nothing(tmp_path):
    trigger, data = tmp_path / "fail", tmp_path / "data"
    with serving([sys.executable, "-c", FAILING_FSYNC, trigger], data) as (process, address):
        with closing(WireTopic(address, "events")) as topic:
            topic.append(b"safe")
            trigger.touch()
            with pytest.raises(Unreachable):
                topic.produce(batch_of(b"doubtful"))
        assert process.wait(60) == 1
        assert "the disk failed, so the node stops" in process.stderr.read()
    with package.Broker(data_dir=data) as broker:
        assert broker.records("events")[0].value == b"safe"


@pytest.fixture(scope="module")
def used_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("used")
    with (
        package.Broker(data_dir=directory) as broker,
        closing(WireTopic(broker.bootstrap_servers, "events")) as topic,
    ):
        topic.append(b"precious")
    return directory


def contents(directory):
    """Every byte, but for the lock, the reserves and SQLite's shared memory."""
    files = (path for path in directory.rglob("*") if path.is_file() and path.stat().st_size)
    stored = (path for path in files if not path.name.endswith((".lock", "reserve", "-shm")))
    return {str(path.relative_to(directory)): path.read_bytes() for path in stored}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("node.json", '{"version": 2}'),
        ("high-watermarks.json", '{"version": 2}'),
        ("events-0/partition.metadata", "version: 1\ntopic_id: " + "A" * 22),
    ],
)
def test_a_directory_of_a_newer_format_is_refused_untouched(used_directory, tmp_path, name, text):
    directory = shutil.copytree(used_directory, tmp_path / "data")
    (directory / name).write_text(text)
    before = contents(directory)
    done = millweir(*SERVE, directory, check=False)
    assert (done.returncode, "newer millweir" in done.stderr) == (1, True)
    assert contents(directory) == before


def test_a_directory_of_another_cluster_is_refused_untouched(used_directory, tmp_path):
    directory = shutil.copytree(used_directory, tmp_path / "data")
    with (directory / "events-0" / f"{0:020}.log").open("ab") as file:
        file.write(b"a torn tail, which recovery would cut")
    before = contents(directory)
    other = ["--node-id", "1", "--metadata", f"sqlite:///{tmp_path / 'other.db'}"]
    with package.Broker(metadata=other[-1]):
        pass
    done = millweir(*SERVE, directory, *other, check=False)
    assert (done.returncode, "belongs to cluster" in done.stderr) == (1, True)
    assert contents(directory) == before
