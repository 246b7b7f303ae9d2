"""`millweir run --restart`. Its attempts are plain Python here, but for the one with Spark."""

import json
import signal
import sys
import time

import httpx
import psutil
import pytest

from millweir.client.brokers import Brokers
from millweir.connectors import jobs, ledger
from tests.support.programs import millweir
from tests.support.spark import Topics
from tests.support.spark_cluster import started
from tests.support.waiting import has_ended, wait_until

RESTARTER = """
import sys
from millweir.cli.restarting import Restarter
from millweir.client.brokers import Brokers
name, bootstrap, *command = sys.argv[1:]
sys.exit(Restarter(name, [sys.executable, *command], Brokers(bootstrap)).run())
"""
ATTEMPT = """
import os, pathlib, sys, time
from millweir.cli.restarting import Attempt
attempt, orders = Attempt.of_this_process(set()), pathlib.Path(sys.argv[1])
orders.with_suffix(".pid").write_text(str(os.getpid()))
while not orders.exists():
    time.sleep(0.02)
order = orders.read_text()
orders.unlink()
exec(order)
"""
JOB = """
import pathlib, sys
from pyspark.sql import SparkSession
topic, home = sys.argv[1], pathlib.Path(sys.argv[2])
def keep(rows, number):
    if (home / "fail").exists():
        (home / "fail").unlink()
        raise ValueError("the sink is away")
    (home / f"{number}.txt").write_text("".join(row.value.decode() for row in rows.collect()))
reader = SparkSession.builder.getOrCreate().readStream.format("millweir")
records = reader.options(subscribe=topic, startingOffsets="earliest").load()
records.writeStream.foreachBatch(keep).start(checkpointLocation=str(home / "checkpoint"))
"""


class Scene:
    def __init__(self, broker, name, directory):
        self.address, self.name, self.directory = broker.bootstrap_servers, name, directory
        self.group = f"job.{name}"

    def restarter(self, address=None):
        attempt = ["-c", ATTEMPT, self.directory / "orders"]
        command = [sys.executable, "-c", RESTARTER, self.name, address or self.address, *attempt]
        return started(command, self.directory / "screen")

    def order(self, code):
        (self.directory / "next").write_text(code)
        (self.directory / "next").rename(self.directory / "orders")

    def attempt(self):
        file = self.directory / "orders.pid"
        pid = wait_until(lambda: file.exists() and file.read_text(), "an attempt")
        return psutil.Process(int(pid))

    def wait_for(self, timeout=60, **facts):
        def holds():
            with Brokers(self.address).connect() as cluster:
                found = [each for each in jobs.read(cluster) if each.name == self.name]
            return found and all(getattr(found[0], k) == v for k, v in facts.items()) and found[0]

        return wait_until(holds, facts, timeout)

    def command(self, *words):
        done = millweir("group", *words, "-b", self.address, "--output", "json")
        return [json.loads(line) for line in done.stdout.splitlines()]

    def listed(self):
        return next((row for row in self.command("list") if row["group"] == self.group), None)


@pytest.fixture(scope="module")
def broker():
    from millweir import Broker

    with Broker() as broker:
        yield broker


@pytest.fixture
def scene(broker, unique_name, tmp_path):
    return Scene(broker, unique_name, tmp_path)


def test_a_job_starts_again_ever_later_and_shows_why_until_it_succeeds(broker, scene):
    with scene.restarter() as process:
        scene.attempt().kill()
        scene.wait_for(restarts=1, last_error="it was ended by a signal: Killed")
        scene.order("attempt.report('no postgresql://ann:hunter2@db/shop\\n today'); exit(1)")
        scene.wait_for(restarts=2, state="running")

        error = "no postgresql://ann:***@db/shop today"
        shown = {"job_state": "running", "restarts": 2, "last_error": error}
        assert scene.listed().items() >= shown.items()
        assert scene.command("describe", scene.group)[0].items() >= shown.items()
        metrics = httpx.get(f"{broker.console_url}metrics").text
        assert f'millweir_job_restarts_total{{name="{scene.name}"}} 2' in metrics

        scene.order("exit(0)")
        assert process.wait(60) == 0
    scene.wait_for(state="finished")
    assert scene.listed() is None
    assert (scene.directory / "screen").read_text().splitlines() == [
        f"millweir: {scene.name} failed, and starts again in {delay} s" for delay in (1, 2)
    ]


def test_a_signal_stops_the_attempt_for_good(scene):
    with scene.restarter() as process:
        attempt = scene.attempt()
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130
    assert has_ended(attempt)
    scene.wait_for(state="stopped", restarts=0)


def test_an_attempt_ends_with_a_killed_restarter_which_then_shows_as_lost(scene):
    with scene.restarter() as process:
        attempt, job = scene.attempt(), scene.wait_for(state="running")
        process.kill()
        wait_until(lambda: has_ended(attempt), "the attempt to end")
    job.updated = time.time() - 61
    with Brokers(scene.address).connect() as cluster:
        ledger.write(cluster, {f"job/{scene.name}": job})
    assert scene.listed()["job_state"] == "lost"
    scene.command("delete", scene.group, "--yes")
    assert scene.listed() is None


@pytest.mark.soak
def test_a_spark_job_goes_on_from_its_checkpoint_after_an_error_and_its_jvms_death(scene):
    topics, home = Topics(scene.address, scene.name), scene.directory
    topic = topics.create()
    (home / "job.py").write_text(JOB)
    command = [sys.executable, "-m", "millweir", "run", "--restart", "-b", scene.address]
    command += ["--job-name", scene.name, "--master", "local[1]", home / "job.py", topic, home]

    def has(text):
        written = lambda: "".join(each.read_text() for each in sorted(home.glob("*.txt")))  # noqa: E731
        wait_until(lambda: written() == text, text, timeout=400)

    with started(command, home / "screen") as process:
        topics.send(topic, ["a"])
        has("a")
        (home / "fail").touch()
        topics.send(topic, ["b"])
        has("ab")
        assert "the sink is away" in scene.wait_for(restarts=1, groups=(scene.group,)).last_error
        [jvm] = (
            each for each in psutil.Process(process.pid).children(True) if each.name() == "java"
        )
        jvm.kill()
        topics.send(topic, ["c"])
        has("abc")
        wait_until(lambda: scene.listed()["lag"] == 0, "the lag to show")
        assert scene.listed().items() >= {"job_state": "running", "restarts": 2}.items()
        process.send_signal(signal.SIGINT)
        assert process.wait(170) == 130
    assert (home / "screen").read_text().count("WARN") == 0
