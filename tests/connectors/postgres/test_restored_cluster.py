"""A source whose cluster was restored from its bucket, while its slot had gone on."""

import shutil

import pytest

import millweir
from tests.connectors.postgres.conftest import Source
from tests.connectors.postgres.test_continuity import TABLE, stops_until_asked
from tests.system.backup.real import LocalCli

pytestmark = pytest.mark.millweir_only


def test_it_stops_with_the_cause_and_a_new_snapshot_repairs_its_topic(postgres, tmp_path, capsys):
    data, bucket, backup = (tmp_path / each for each in ("data", "bucket", "backup"))
    settings = {
        "remote.storage.url": f"file://{bucket}",
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.num.partitions": 1,
    }
    with millweir.Broker(data_dir=data, settings=settings) as broker:
        [node], source = broker.nodes, Source(broker, postgres, "restored")
        try:
            postgres.execute(TABLE)
            source.follow("t")
            source.pause()
            node.stop()
            shutil.copytree(bucket, backup)
            node.restart()

            source.follow("t")
            postgres.execute("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3)")
            [(lsn,)] = postgres.execute("SELECT pg_current_wal_lsn()::text")
            slot = f"SELECT 1 FROM pg_replication_slots WHERE confirmed_flush_lsn >= '{lsn}'"
            source.until(lambda: list(postgres.execute(slot)), "the slot to move on")
            source.pause()
            node.kill()
            shutil.rmtree(data)
            shutil.rmtree(bucket)
            backup.rename(bucket)
            LocalCli(None, capsys).text("cluster", "restore", "--from", bucket, "--data-dir", data)
            node.restart()

            assert source.ops("t") == "rr"
            stops_until_asked(source, "the cluster was restored from a backup")
        finally:
            source.stop()
            source.cluster.close()
