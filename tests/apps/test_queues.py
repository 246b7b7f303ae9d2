"""Workers over a queue."""

import json
import threading
from collections import defaultdict

import pytest

from millweir.apps import Message, Reject, Retry
from tests.support.waiting import wait_until


def test_more_workers_than_partitions_share_the_jobs(new_app, topics):
    name, seen = topics.create(), defaultdict(list)
    topics.send(name, [0])  # before the queue exists
    apps = [new_app() for _ in range(2)]
    together = threading.Event()
    for label, app in enumerate(apps):

        @app.worker(name, queue=name)
        def handle(message: Message[int], label=label):
            seen[label].append(message.value)
            if len(seen) == 2:
                together.set()
            together.wait(20)

        app.start()
    wait_until(lambda: seen, "the first job")
    for number in range(1, 20):
        apps[0].publish(name, number)
    wait_until(lambda: sum(map(len, seen.values())) >= 20, "all the jobs")
    assert len(seen) == 2
    assert sorted(seen[0] + seen[1]) == list(range(20))


def test_a_queue_retries_publishes_and_writes_dead_letters(app, topics):
    name, target = topics.create(), topics.create()
    topics.send(name, range(6))
    together = threading.Barrier(3)
    options = {"concurrency": 3, "retry": Retry(delay=0.01), "dead_letters": f"dlq.{name}"}

    @app.worker(name, queue=name, **options)
    def handle(message: Message[int]):
        app.publish(target, message.value)
        if message.value < 3:
            together.wait(60)
        if message.value == 3:
            raise Reject("never")
        if message.value == 4 and message.attempt < 3:
            raise ConnectionError

    app.start()
    wait_until(lambda: len(topics.read(target)) == 5 and topics.read(f"dlq.{name}"), "the results")
    assert sorted(json.loads(m.value()) for m in topics.read(target)) == [0, 1, 2, 4, 5]
    [letter] = topics.read(f"dlq.{name}")
    assert (letter.value(), dict(letter.headers())["__dlq.errors.offset"]) == (b"3", b"3")


@pytest.mark.parametrize("guarantee", ["at-least-once", "at-most-once"])
def test_by_default_a_job_that_fails_goes_to_the_queues_own_topic(app, topics, guarantee):
    name, seen = topics.create(), []
    topics.send(name, [1, 0, 2], key=b"k")

    @app.worker(name, queue=name, guarantee=guarantee, retry=Retry(attempts=1))
    def handle(message: Message[int]):
        seen.append(2 // message.value)

    app.start()
    wait_until(lambda: len(seen) == 2, "the other jobs")
    app.close()
    assert [letter.value() for letter in topics.read(f"dlq.{name}")] == [b"0"]


@pytest.mark.parametrize(
    ("guarantee", "expected"), [("at-least-once", [1, 2]), ("at-most-once", [2])]
)
def test_a_failed_worker_leaves_its_jobs_to_the_next_unless_at_most_once(
    new_app, topics, guarantee, expected
):
    name, seen = topics.create(), []
    first, second = new_app(), new_app()
    topics.send(name, [0, 1], key=b"k")

    @first.worker(name, queue=name, guarantee=guarantee)
    def fail(message: Message[int]):
        if message.value:
            raise SystemExit("broken")

    with pytest.raises(SystemExit, match="broken"):
        first.run()
    second.worker(name, queue=name)(lambda message: seen.append(message.value))
    second.start()
    second.publish(name, 2)
    wait_until(lambda: set(seen) >= set(expected), "the jobs that were left")
    assert sorted(seen) == expected
