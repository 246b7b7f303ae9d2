"""What the commands tell a person about records that are in a bucket."""

import pytest

import millweir
from millweir.cli.main import main
from tests.support.waiting import wait_until
from tests.system.faults.rig import TOPIC, send_once
from tests.system.faults.test_tiering import PROMPT, TIERED, is_off_the_disk


@pytest.fixture
def tiered(tmp_path, cli_for):
    url = {"remote.storage.url": f"file://{tmp_path}"}
    with millweir.Broker(settings=url | PROMPT | TIERED) as broker:
        broker.create_topic(TOPIC)
        assert send_once(broker.bootstrap_servers, b"old") is None
        wait_until(lambda: is_off_the_disk(broker.nodes[0]), "local retention")
        yield cli_for(broker.bootstrap_servers)


def test_a_trim_says_that_it_reaches_the_bucket(tiered):
    trim = ("topic", "trim", TOPIC, "--all")
    for last in ("--dry-run", "--yes"):
        assert "leave the bucket and the backup" in tiered.text(*trim, last)
    assert "bucket" not in tiered.text(*trim, "--yes")


def test_a_read_that_the_bucket_fails_does_not_blame_the_disk_alone(tiered, tmp_path, monkeypatch):
    monkeypatch.setattr("millweir.cli.receiving.TIMEOUT_S", 2)
    for piece in tmp_path.rglob("*.piece"):
        piece.unlink()
    for start in ("start", "1h"):
        error = tiered.error("consume", TOPIC, "--from", start, "--to", "end")
        assert "its disk or its bucket; its log says why" in error


def test_a_dry_run_shows_the_backup_of_a_running_cluster(tiered, tmp_path, capsys):
    def shown():
        with pytest.raises(SystemExit):
            main(["cluster", "restore", "--from", str(tmp_path), "--dry-run"])
        return [line.split() for line in capsys.readouterr().out.splitlines()]

    wait_until(lambda: [TOPIC, "0", "0", "1", "bucket", "-"] in shown(), "a point with the record")
    assert ["ACLs", "0"] in shown()
