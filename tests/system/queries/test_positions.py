"""The world changes under a stopped stream. It ends right, or stops and says how to go on."""

import re
import shutil
from collections import Counter
from itertools import product
from random import Random

import pytest

from millweir.failure import MillweirError
from tests.support.spark import Topics, run_to_end
from tests.support.waiting import wait_until
from tests.system.queries.following import forget_last_commit
from tests.system.queries.jobs import JOBS, Model, Stream
from tests.system.queries.targets import TARGETS, put_back

pytestmark = [pytest.mark.spark, pytest.mark.timeout(900)]


class World:
    """A job that has run twice, with a backup from between. Each change returns what a stop has to
    say and how to do as it says, or None if the job has to go on by itself.
    """

    def __init__(self, random, job, new_target):
        self.random, self.job, self.topics = random, job, job.topics
        self.new_target, self.home = new_target, job.checkpoint.parent
        self.kept, self.in_topic, self.next = [], [], 0

    def begin(self):
        self.send()
        self.job.run()
        shutil.copytree(self.job.checkpoint, self.home / "older")
        self.job.target.back_up()
        self.send()
        self.job.run()
        shutil.copytree(self.job.checkpoint, self.home / "newer")

    def send(self):
        numbers = range(self.next, self.next + self.random.randint(3, 9))
        self.topics.send(self.job.topic, [{"n": n} for n in numbers], key=lambda row: str(row["n"]))
        self.kept, self.in_topic = [*self.kept, *numbers], [*self.in_topic, *numbers]
        self.next = numbers.stop

    def killed_before_its_commit(self):
        forget_last_commit(next(self.job.checkpoint.glob("**/metadata")).parent)

    def more_partitions(self):
        self.send()
        self.topics.grow(self.job.topic, 4)

    def both_restored(self):
        self._use("older")
        self.job.target.restore()

    def older_checkpoint(self):
        self._use("older")
        return "(older checkpoint|other records).*Put back", lambda: self._use("newer")

    def new_checkpoint(self):
        shutil.rmtree(self.job.checkpoint)
        return "from another checkpoint.*(earlier|that) checkpoint", lambda: self._use("newer")

    def target_restored(self):
        self.job.target.restore()
        return "older state.*belong together", lambda: self._use("older")

    def target_dropped(self):
        self.job.target.drop()
        return "(dropped|deleted).*new checkpoint and a new t", self._start_over

    def target_moved(self):
        self.job.target.move()
        return "(moved|another name).*new checkpoint and a new t", self._start_over

    def topic_made_again(self):
        self.topics.delete(self.job.topic)
        self.topics.create(2, self.job.topic)
        self.in_topic = []
        return "deleted and created again.*--skip-lost", self._skip_lost

    def topic_trimmed(self):
        read = self.kept
        self.send()
        for partition in range(2):
            self.topics.delete_before(self.job.topic, partition, -1)
        self.kept, self.in_topic = read, []
        return "deleted before they were read.*--skip-lost", self._skip_lost

    def _use(self, checkpoint):
        put_back(self.home / checkpoint, self.job.checkpoint)

    def _start_over(self):
        shutil.rmtree(self.job.checkpoint)
        self.job.target, self.kept = self.new_target(self.job.target.kind), self.in_topic

    def _skip_lost(self):
        self.job.skips_lost = True


CHANGES = [
    "killed_before_its_commit",
    "more_partitions",
    "both_restored",
    "older_checkpoint",
    "new_checkpoint",
    "target_restored",
    "target_dropped",
    "target_moved",
    "topic_made_again",
    "topic_trimmed",
]
QUICK = [
    ("Stream", "parquet", "new_checkpoint"),
    ("ByBatch", "topic", "older_checkpoint"),
    ("Sql", "postgres", "topic_trimmed"),
    ("Projection", "model", "target_restored"),
]
ALL = [
    (job, target, change)
    for job, target, change in product(JOBS, [*TARGETS, "model"], CHANGES)
    if (job == "Projection") == (target == "model")
    and not (target == "topic" and "restored" in change)
    and not (target == "model" and "moved" in change)
]
Random(0).shuffle(ALL)  # so that any first part of a long run is a fair sample


@pytest.mark.parametrize(
    ("job", "target", "change"),
    [*QUICK, *(pytest.param(*each, marks=pytest.mark.soak) for each in ALL if each not in QUICK)],
)
def test_a_change_under_a_stopped_job(spark, topics, new_target, tmp_path, job, target, change):
    random = Random(f"{job} {target} {change}")
    place = Model(tmp_path) if target == "model" else new_target(target)
    job = JOBS[job](spark, topics, topics.create(2), place, tmp_path / "counts.checkpoints")
    world = World(random, job, new_target)
    world.begin()
    stop = getattr(world, change)()
    world.send()
    before = Counter(job.target.rows())
    try:
        job.run()
    except MillweirError as error:
        if stop is None or not re.search(stop[0], str(error)):
            raise
        assert Counter(job.target.rows()) == before
        stop[1]()
        job.run()
    else:
        assert not change.startswith("topic_"), "records were lost without a word"
    assert Counter(job.target.rows()) == Counter(job.expected(world.kept))


@pytest.mark.parametrize(
    "kind", ["delta", *(pytest.param(k, marks=pytest.mark.soak) for k in ("parquet", "postgres"))]
)
def test_different_streams_append_to_one_table(spark, topics, new_target, tmp_path, kind):
    target, first, second = new_target(kind), topics.create(), topics.create()
    for topic in (first, second):
        topics.send(topic, [{"n": 1}, {"n": 2}])
    streams = [(first, "n = 1", None), (first, "n = 2", None), (second, "true", None)]
    for number, (topic, wanted, name) in enumerate([*streams, (first, "true", "all of it")]):
        job = Stream(spark, topics, topic, target, None)
        writer = job.writer(job.rows().where(wanted))
        run_to_end(writer.queryName(name) if name else writer, tmp_path / str(number))
    assert Counter(target.rows()) == {(1,): 3, (2,): 3}


def test_tombstones_that_were_compacted_away_stop_a_stream(spark, start_broker, tmp_path):
    broker = start_broker(settings={"log.cleaner.backoff.ms": 100})
    topics, keys = Topics(broker.bootstrap_servers, "t"), []
    quick = {"delete_retention_ms": "1", "segment_ms": "1", "min_cleanable_dirty_ratio": "0"}
    topic = topics.create(cleanup_policy="compact", **quick)

    def run(**more):
        options = topics.options(subscribe=topic, startingOffsets="earliest", **more)
        records = spark.readStream.format("millweir").load(**options).select("key")
        writer = records.writeStream.foreachBatch(lambda rows, _: keys.extend(rows.collect()))
        run_to_end(writer, tmp_path)

    def is_forgotten():
        topics.send(topic, [2], key="2")
        return all(record.key != b"1" for record in broker.records(topic))

    topics.send(topic, [1], key="1")
    run()
    topics.send(topic, [None], key="1")
    wait_until(is_forgotten, "the tombstone to be compacted away")
    for _ in range(2):  # the second time, the checkpoint has the batch's offsets already
        with pytest.raises(Exception, match=f"removed tombstones from {topic}-0.*failOnDataLoss"):
            run()
    assert keys == [(b"1",)]
    run(failOnDataLoss=False)
    assert keys[-1] == (b"2",)
