"""A checkpoint in a bucket, with no jar."""

import shutil

import pytest

from millweir.buckets.opening import open_bucket
from millweir.failure import MillweirError
from millweir.pipelines.checkpoints.copy import MANIFEST, CheckpointCopy
from tests.support.s3 import DENY, FAIL_AFTER
from tests.support.spark import run_to_end


@pytest.fixture
def machine(s3, tmp_path):
    def machine(name, takes_state=True):
        copy = CheckpointCopy(tmp_path / name, open_bucket(s3.url, "the test"))
        copy.take_over(takes_state=takes_state)
        return copy

    return machine


def write(copy, files):
    for name, data in files.items():
        (copy.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (copy.directory / name).write_bytes(data)


def files_of(copy):
    paths = (path for path in copy.directory.rglob("*") if path.is_file())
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
        with pytest.raises(MillweirError, match=r"is damaged: .* lacks the file offsets/0"):
            machine("second")
    s3.bucket().put(MANIFEST, b'{"version": 2}')
    with pytest.raises(MillweirError, match="upgrade millweir"):
        machine("second")
    s3.bucket().delete([MANIFEST])
    s3.bucket().put("metadata", b"{}")
    with pytest.raises(MillweirError, match="Spark itself wrote"):
        machine("second")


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
