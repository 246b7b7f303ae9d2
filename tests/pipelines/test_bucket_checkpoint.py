"""A checkpoint in a bucket, with no jar."""

import os
import re
import shutil
import sys
import tempfile

import deltalake
import pyarrow as pa
import pytest

from millweir.buckets.opening import open_bucket
from millweir.failure import MillweirError
from millweir.pipelines import is_late
from millweir.pipelines.checkpoints.copy import MANIFEST, CheckpointCopy
from tests.support.following import following
from tests.support.s3 import DENY, FAIL_AFTER
from tests.support.spark import require_spark, run_to_end
from tests.support.spark_cluster import kill_tree, started
from tests.support.waiting import wait_until
from tools.peer import seaweed
from tools.peer.jars import download


@pytest.fixture
def machine(s3, tmp_path):
    def machine(name, takes_state=True):
        copy = CheckpointCopy(tmp_path / name, open_bucket(s3.url, "the test"))
        copy.take_over(takes_state=takes_state)
        return copy

    return machine


def write(copy, files):
    for name, data in ({"metadata": b"{}"} | files).items():
        (copy.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (copy.directory / name).write_bytes(data)


def files_of(copy):
    paths = (
        path for path in copy.directory.rglob("*") if path.is_file() and path.name != "metadata"
    )
    return {str(path.relative_to(copy.directory)): path.read_bytes() for path in paths}


def test_another_machine_gets_the_last_save_and_fences_the_first(machine, s3):
    first = machine("first")
    write(first, {"offsets/0": b"0", "state/0/1.delta": b"x" * 2**21, "state/0/2.delta": b""})
    first.save()
    (first.directory / "state/0/1.delta").unlink()
    write(first, {"offsets/1": b"1", "state/0/2.delta": b"again", "offsets/.2.tmp": b"half"})
    lost = iter([FAIL_AFTER])
    with s3.faulty(lambda request: next(lost, None) if request.is_conditional else None):
        first.save()
    assert sum(each.size for each in s3.bucket().list()) < 2**20
    second = machine("second")
    assert files_of(second) == {"offsets/0": b"0", "offsets/1": b"1", "state/0/2.delta": b"again"}
    with pytest.raises(MillweirError, match="another run has taken over"):
        first.save()


def test_a_save_that_fails_leaves_the_one_before_and_its_pack_is_swept(machine, s3):
    write(first := machine("first"), {"offsets/0": b"0"})
    first.save()
    write(first, {"offsets/1": b"1"})
    refusing = s3.faulty(lambda request: DENY if request.is_conditional else None)
    with refusing, pytest.raises(MillweirError):
        first.save()
    assert len(s3.keys("packs")) == 2
    assert files_of(machine("second")) == {"offsets/0": b"0"}
    assert len(s3.keys("packs")) == 1


def test_a_checkpoint_that_cannot_be_used_is_never_taken_for_an_empty_one(machine, s3):
    write(first := machine("first"), {"offsets/0": b"0"})
    first.save()
    s3.bucket().put(s3.keys("packs")[0], b"1")
    for _ in range(2):
        with pytest.raises(MillweirError, match=r"is damaged: .* lacks the file"):
            machine("second")
    s3.bucket().put(MANIFEST, b'{"version": 2}')
    with pytest.raises(MillweirError, match="upgrade millweir"):
        machine("second")
    s3.bucket().delete([MANIFEST])
    s3.bucket().put("metadata", b"{}")
    with pytest.raises(MillweirError, match="Spark itself wrote"):
        machine("second")


def test_a_working_directory_that_is_lost_takes_nothing_from_the_bucket(machine):
    write(copy := machine("first"), {"offsets/0": b"0"})
    copy.save()
    copy.discard()
    with pytest.raises(MillweirError, match="was deleted; nothing was written"):
        copy.save()
    assert files_of(machine("first")) == {"offsets/0": b"0"}


def test_where_a_stream_began_is_saved_though_its_first_batch_never_ends(machine):
    from millweir.pipelines.checkpoints import place

    place._Saver(first := machine("first"))
    write(first, {"offsets/0": b"0"})
    wait_until(lambda: b"offsets/0" in first.bucket.get(MANIFEST).data, "the first offsets")
    assert files_of(machine("second")) == {"offsets/0": b"0"}


def test_state_that_lies_on_a_clusters_executors_is_refused(machine):
    write(copy := machine("driver", takes_state=False), {"state/0/_metadata/metadata": b"v1"})
    with pytest.raises(MillweirError, match="this query has state"):
        copy.save()


@pytest.mark.parametrize("way", ["sink", pytest.param("foreachBatch", marks=pytest.mark.soak)])
def test_a_stream_with_state_loses_its_machine_and_writes_each_row_once(
    spark, topics, s3, tmp_path, monkeypatch, way
):
    from millweir.pipelines.checkpoints import place

    # Nothing is saved after a batch's rows, as when the machine is lost right then.
    monkeypatch.setattr(place._Saver, "_run", lambda _: None)
    (temporary := tmp_path / "with a space").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    place._home.cache_clear()
    source, target = topics.create(), topics.create()

    def write_batch(rows, number):
        options = topics.options(topic=target, txnAppId="job", txnVersion=number)
        rows.write.format("millweir").mode("append").save(checkpointLocation=s3.url, **options)

    def run_on_a_new_machine(values):
        topics.send(source, values)
        options = topics.options(subscribe=source, startingOffsets="earliest")
        rows = spark.readStream.format("millweir").options(**options).load()
        writer = rows.select("value").dropDuplicates().writeStream
        if way == "sink":
            writer.format("millweir").options(**topics.options(topic=target))
        else:
            writer.foreachBatch(write_batch)
        try:
            run_to_end(writer, s3.url)
        finally:
            shutil.rmtree(place.working_directory(s3.url), ignore_errors=True)
            place._home.cache_clear()

    run_on_a_new_machine(range(10))
    run_on_a_new_machine(range(5, 15))
    if way == "foreachBatch":
        run_on_a_new_machine(range(15))
    assert sorted(int(each.value()) for each in topics.read(target)) == list(range(15))
    if way == "foreachBatch":
        s3.bucket().delete(s3.keys())
        with pytest.raises(Exception, match="from another checkpoint"):
            run_on_a_new_machine([])


@pytest.mark.soak
def test_late_rows_are_told_by_a_checkpoint_in_a_bucket(spark, topics, s3):
    topics.send(topic := topics.create(), [1000, 2000, 500])
    options = topics.options(subscribe=topic, startingOffsets="earliest", maxOffsetsPerTrigger=1)
    records = spark.readStream.format("millweir").options(**options).load()
    times = records.selectExpr("timestamp_seconds(int(string(value))) AS time")
    marked = times.withWatermark("time", "1 second").select(is_late("time", s3.url))
    late = []
    run_to_end(marked.writeStream.foreachBatch(lambda rows, _: late.extend(rows.first())), s3.url)
    assert late == [False, False, True]


JOB = """
import sys
from pyspark.sql import SparkSession

topic, table, checkpoint = sys.argv[1:]
records = SparkSession.builder.getOrCreate().readStream.format("millweir")
rows = records.load(subscribe=topic, startingOffsets="earliest").selectExpr("int(string(value)) n")
writer = rows.dropDuplicates().writeStream.format("millweir").trigger(availableNow=True)
writer.start(into=f"delta:{table}", checkpointLocation=checkpoint).awaitTermination()
"""
SIMPLE_KEYS = "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"
ROCKSDB = "org.apache.spark.sql.execution.streaming.state.RocksDBStateStoreProvider"


@pytest.mark.soak  # each starts four JVMs, and Hadoop's connector is 690 MB
@pytest.mark.spark
@pytest.mark.timeout(900)
@pytest.mark.parametrize("keeper", ["millweir", "hadoop-aws"])
def test_a_job_is_killed_after_its_rows_and_goes_on_elsewhere(topics, s3, tmp_path, keeper):
    require_spark()
    (script := tmp_path / "job.py").write_text(JOB)
    topic, table, log = topics.create(), f"{s3.url}/table", tmp_path / "log"
    settings = {"spark.sql.streaming.stateStore.providerClass": ROCKSDB}
    if keeper == "hadoop-aws":
        jars = download("hadoop-aws", ["org.apache.hadoop:hadoop-aws:3.5.0"])
        settings = {
            "spark.driver.extraClassPath": f"{jars}/*",
            "spark.hadoop.fs.s3a.endpoint": os.environ["AWS_ENDPOINT_URL"],
            "spark.hadoop.fs.s3a.endpoint.region": seaweed.REGION,
            "spark.hadoop.fs.s3a.path.style.access": "true",
            "spark.hadoop.fs.s3a.aws.credentials.provider": SIMPLE_KEYS,
        }

    def run(machine, checkpoint="checkpoint"):
        (disk := tmp_path / machine).mkdir()
        command = [sys.executable, "-m", "millweir", "run", "-b", topics.bootstrap]
        command += [f"--conf={name}={value}" for name, value in settings.items()]
        url = f"{s3.url.replace('s3:', 's3a:')}/{checkpoint}"
        return started([*command, script, topic, table, url], log, TMPDIR=str(disk))

    def kill_once_committed(request):
        if request.method == "PUT" and re.search(r"_delta_log/\d+\.json", request.target):
            kill_tree(job)  # the store still gets the request

    topics.send(topic, range(10))
    with run("first") as job:
        assert job.wait(400) == 0, log.read_text()
    if keeper == "hadoop-aws":
        assert s3.bucket().stat("checkpoint/commits/0")
    else:  # so the next run does not repeat the batch
        assert b'"commits/0"' in s3.bucket().get(f"checkpoint/{MANIFEST}").data
    topics.send(topic, range(5, 15))
    with run("second") as job, s3.faulty(kill_once_committed):
        assert job.wait(400) == -9, log.read_text()
    wait_until(lambda: len(numbers_in(table)) == 15, "the killed job's commit")
    topics.send(topic, range(20))
    with run("third") as job:
        assert job.wait(400) == 0, log.read_text()
    with run("fourth", "another") as job:
        assert job.wait(400) == 1
    assert "rows of this stream from another checkpoint" in log.read_text()
    assert numbers_in(table) == list(range(20))


@pytest.mark.soak  # it starts two JVMs
@pytest.mark.spark
@pytest.mark.timeout(900)
def test_a_query_with_state_on_a_cluster_stops_before_its_first_rows(topics, s3, tmp_path):
    require_spark()
    from millweir.pipelines.driver import link_spark_home

    (script := tmp_path / "job.py").write_text(JOB)
    topics.send(topic := topics.create(), range(10))
    command = [sys.executable, "-m", "millweir", "run", "-b", topics.bootstrap]
    command += ["--master=local-cluster[1,1,1024]", "--conf=spark.sql.shuffle.partitions=1"]
    command += [script, topic, f"{s3.url}/table", f"{s3.url}/checkpoint"]
    (home := tmp_path / "home").mkdir()  # where the worker keeps its files
    link_spark_home(home)
    with started(command, log := tmp_path / "log", SPARK_HOME=str(home)) as job:
        assert job.wait(600) == 1
    assert "this query has state" in log.read_text()
    assert not s3.keys("table/_delta_log")


@pytest.mark.soak
def test_a_query_that_is_followed_into_a_topic_goes_on_elsewhere(spark, topics, s3, monkeypatch):
    from millweir.pipelines.checkpoints import place
    from millweir.pipelines.sql.output import Into

    monkeypatch.setattr(place._Saver, "_run", lambda _: None)  # so a batch is always repeated
    source, target = topics.create(), topics.create()
    query, into = f"SELECT n FROM `{source}`", Into(f"topic:{target}")
    for n in range(2):
        topics.send(source, [{"n": n}])
        with following(spark, topics, query, into, s3.url) as until:
            until(lambda n=n: len(topics.read(target)) > n)
        shutil.rmtree(place.working_directory(s3.url))
        place._home.cache_clear()
    assert [each.value() for each in topics.read(target)] == [b'{"n":0}', b'{"n":1}']


@pytest.mark.soak  # it starts three JVMs
@pytest.mark.spark
@pytest.mark.timeout(900)
def test_a_followed_query_is_killed_after_its_rows_and_goes_on_elsewhere(topics, s3, tmp_path):
    require_spark()
    topic, table, log = topics.create(), f"{s3.url}/table", tmp_path / "log"
    query = f"SELECT n FROM `{topic}` GROUP BY 1 HAVING count(*) = 1"
    expected = [[1, 2], [2, 3], [3, 4]]
    command = [sys.executable, "-m", "millweir", "sql", query, "--follow", "--key=n"]
    command += [f"--into=delta:{table}", "-b", topics.bootstrap]
    for machine, sent in enumerate([(1, 2), (1, 3), (2, 4)]):
        (disk := tmp_path / str(machine)).mkdir()
        topics.send(topic, [{"n": n} for n in sent])
        with started(command, log, TMPDIR=str(disk), XDG_STATE_HOME=str(disk)) as job:

            def is_written(numbers=expected[machine]):
                assert job.poll() is None, log.read_text()
                return s3.keys("table/_delta_log") and numbers_in(table) == numbers

            wait_until(is_written, expected[machine], 400)
            kill_tree(job)
    assert f"The checkpoint is {table}/_millweir/checkpoints/" in log.read_text()


def numbers_in(table):
    rows = deltalake.DeltaTable(table, storage_options={"allow_http": "true"}).scan()
    return sorted(pa.table(rows)["n"].to_pylist())
