"""A live cluster keeps its prefix against a hasty restore, a rehearsal, and copies of its disk."""

import shutil

import pytest

import millweir
from millweir.buckets.directory import DirectoryBucket
from millweir.cli.cluster import old_cluster
from millweir.failure import MillweirError
from millweir.history.owner import read_owner
from tests.support.spark import Topics
from tests.support.waiting import wait_until
from tests.system.backup.real import LocalCli, await_point

pytestmark = pytest.mark.millweir_only


class Site:
    def __init__(self, root):
        self.root, self.bucket = root, DirectoryBucket(root / "bucket")
        self.settings = {
            "remote.storage.url": f"file://{self.bucket.url}",
            "remote.storage.max.lag.ms": 400,
            "log.retention.check.interval.ms": 100,
        }

    def broker(self, name, settings=None):
        return millweir.Broker(data_dir=self.root / name, settings=settings or self.settings)

    def send(self, broker, numbers):
        topics = Topics(broker.bootstrap_servers, "")
        await_point(self.bucket, lambda: topics.send("orders", numbers, partition=lambda n: 0))

    def restore(self, *flags):
        return (
            "cluster",
            "restore",
            "--from",
            self.bucket.url,
            "--data-dir",
            self.root / "new",
            *flags,
        )

    @property
    def generation(self):
        return read_owner(self.bucket)[0].generation


def numbers(broker):
    return [int(each.value) for each in broker.records("orders")]


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def live(site):
    with site.broker("live") as broker:
        tiered = {"remote.storage.enable": "true", "local.retention.ms": "1"}
        broker.create_topic("orders", 1, config=tiered)
        site.send(broker, range(3))
        wait_until(lambda: any(site.root.glob("live/orders-0/*.start-*")), "them to leave the disk")
        yield broker


@pytest.fixture
def cli(capsys):
    return LocalCli(None, capsys)


def test_a_live_cluster_is_rehearsed_unharmed_and_taken_over_only_when_confirmed(site, live, cli):
    error = cli.run(*site.restore())
    assert error.status and "which still runs" in error.err and "--yes" in error.err
    assert not (site.root / "new").exists()
    assert site.bucket.path.stat().st_mode & 0o077 == 0

    cli.one(*site.restore("--rehearse"))
    with site.broker("new", {"log.retention.check.interval.ms": 100}) as rehearsed:
        assert numbers(rehearsed) == [0, 1, 2]
    with pytest.raises(MillweirError, match="holds the history of cluster"):
        site.broker("new").start()
    site.send(live, [3])
    assert (numbers(live), site.generation) == ([0, 1, 2, 3], 0)

    shutil.rmtree(site.root / "new")
    cli.one(*site.restore("--yes"))
    assert site.generation == 1


def test_a_cluster_that_just_died_on_another_machine_is_restored_unattended(
    site, live, cli, monkeypatch
):
    monkeypatch.setattr(old_cluster, "own_host_id", lambda: "another machine")
    live.nodes[0].kill()
    outcome = cli.run(*site.restore())
    assert not outcome.status and "for a sign of the old cluster" in outcome.err
    with site.broker("new") as restored:
        assert numbers(restored) == [0, 1, 2]


def test_a_copy_of_the_data_directory_is_refused_the_prefix_of_its_original(site, live):
    [node] = live.nodes
    node.stop()
    shutil.copytree(site.root / "live", site.root / "copy")
    node.restart()
    with pytest.raises(MillweirError, match="copy of"):
        site.broker("copy").start()

    node.pause()  # like a snapshot of its file system
    shutil.copytree(site.root / "live", site.root / "snapshot")
    node.resume()
    with pytest.raises(MillweirError, match="a copy of a cluster that still runs"):
        site.broker("snapshot").start()

    site.send(live, [3])
    node.kill()
    with pytest.raises(MillweirError, match="is ahead of this cluster's metadata"):
        site.broker("snapshot").start()
    node.restart()
    site.send(live, [4])
    assert numbers(live) == [0, 1, 2, 3, 4]
