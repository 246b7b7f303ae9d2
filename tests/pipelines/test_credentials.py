"""A bucket's keys reach Spark's processes from the user's, and show nowhere.

A process that should lack them has wrong ones. With none, a failure would ask a cloud for a role.
"""

import json
import os
import sys
from pathlib import Path

import deltalake
import pyarrow as pa
import pytest

from millweir.pipelines.credentials import storage_options
from tests.support.repository import ROOT
from tests.support.spark import require_spark
from tests.support.spark_cluster import Standalone, started
from tools.peer.seaweed import ACCESS_KEY, SECRET_KEY

HTTP = {"allow_http": "true"}
WRONG = {"AWS_ACCESS_KEY_ID": "wrong-access-key", "AWS_SECRET_ACCESS_KEY": "wrong-secret-key"}
RIGHT = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}


def test_a_buckets_own_s3a_settings_come_first_and_only_s3_gets_any():
    s3a = {"access.key": "all", "bucket.lake.access.key": "own", "endpoint": "127.0.0.1:1"}
    endpoint = {"aws_endpoint": "https://127.0.0.1:1"}
    assert storage_options(s3a, "s3a://lake/t") == {"aws_access_key_id": "own"} | endpoint
    assert storage_options(s3a, "s3://lakes/t") == {"aws_access_key_id": "all"} | endpoint
    assert storage_options(s3a, "gs://lake/t") == storage_options(s3a, "/lake/t") == {}


def test_keys_come_from_a_later_environment_a_profile_or_the_session_and_are_in_no_plan(
    spark, s3, monkeypatch, tmp_path, capsys
):
    deltalake.write_deltalake(s3.url, pa.table({"n": [1]}), storage_options=HTTP)

    def load():
        return spark.read.format("millweir").option("from", f"delta:{s3.url}").load()

    for name, value in WRONG.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(Exception, match="the store refuses these credentials") as refused:
        load()
    assert "wrong-" not in str(refused.value)

    settings = {"spark.hadoop.fs.s3a.access.key": ACCESS_KEY, "fs.s3a.secret.key": SECRET_KEY}
    try:
        for name, value in settings.items():
            spark.conf.set(name, value)
        rows = load()
    finally:
        for name in settings:
            spark.conf.unset(name)
    assert [row.n for row in rows.collect()] == [1]
    rows.explain(True)
    shown = capsys.readouterr().out + rows._jdf.queryExecution().analyzed().toString()
    assert "millweir" in shown and SECRET_KEY not in shown and ACCESS_KEY not in shown

    profile = "[lake]\naws_access_key_id = wrong-key\naws_secret_access_key = wrong-secret\n"
    (tmp_path / "credentials").write_text(profile)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_PROFILE", "lake")
    for name in WRONG:
        monkeypatch.delenv(name)
    s3.requests.clear()
    with pytest.raises(Exception, match="the store refuses these credentials"):
        load()
    assert "Credential=wrong-key/" in s3.requests[-1].headers["authorization"]


@pytest.mark.soak  # it starts six JVMs
@pytest.mark.spark
@pytest.mark.timeout(900)
def test_keys_reach_a_cluster_from_a_plain_session_and_show_nowhere(s3, monkeypatch, tmp_path):
    require_spark()
    (right := tmp_path / "right.json").write_text(json.dumps(RIGHT))
    (seen := tmp_path / "seen").mkdir()
    job, log = Path(__file__).with_name("lake_job.py"), seen / "job.log"
    with monkeypatch.context() as patch:
        for name, value in WRONG.items():
            patch.setenv(name, value)
        with Standalone(seen) as cluster:
            command = [sys.executable, job, ROOT / "src", cluster.url, s3.url, seen, right]
            with started(command, log, PYSPARK_PYTHON=sys.executable) as process:
                assert process.wait(800) == 0, log.read_text()[-8000:]
    silver = deltalake.DeltaTable(f"{s3.url}/silver", storage_options=HTTP)
    assert silver.metadata().partition_columns == ["day"]
    assert sorted(pa.table(silver.scan())["n"].to_pylist()) == [0, 1, 2, 3]
    files = [Path(folder, name) for folder, _, names in os.walk(seen) for name in names]
    texts = {path: path.read_bytes() for path in files if not path.is_symlink()}
    bucket = s3.bucket()
    texts |= {each.key: bucket.get(each.key).data for each in bucket.list()}
    assert b"planDescription" in texts[log] and any("checkpoint/" in str(key) for key in texts)
    for secret in RIGHT.values():
        assert [place for place, text in texts.items() if secret.encode() in text] == []
