"""Rows that stop qualifying, where the judge in tests/system/queries does not go."""

import subprocess
import sys

import pytest

from millweir.pipelines.sql.output import Into
from millweir.pipelines.sql.plan import Plan
from millweir.pipelines.sql.tables import QueryOptions
from tests.support.spark_cluster import connect_server
from tests.support.waiting import wait_until
from tests.system.queries.following import following

pytestmark = [pytest.mark.spark, pytest.mark.soak, pytest.mark.timeout(900)]
OVERDRAWN = "SELECT account, sum(cents) AS balance FROM `{}` GROUP BY 1 HAVING sum(cents) < 0"


def pay(topics, topic, **cents):
    topics.send(topic, [{"account": name, "cents": each} for name, each in cents.items()])


def present(topics, topic):
    return {key for key, value in {m.key(): m.value() for m in topics.read(topic)}.items() if value}


def test_a_typed_topic_gets_tombstones(spark, typed, tmp_path):
    topic, target = typed.create(), typed.create()
    into = Into(f"topic:{target}", key="account", format="avro")
    options = QueryOptions(typed.options(), follow=True)
    pay(typed, topic, ada=-5, bob=-1)
    with following(spark, OVERDRAWN.format(topic), options, into, tmp_path) as catch_up:
        catch_up()
        pay(typed, topic, ada=9)
        catch_up()
    assert len(typed.read(target)) == 3
    assert present(typed, target) == {b"bob"}


def test_a_checkpoint_of_the_update_mode_goes_on(spark, topics, tmp_path, monkeypatch, caplog):
    """Release 0.1 followed HAVING in that mode, and kept no result."""
    topic, target = topics.create(), topics.create()
    into, options = Into(f"topic:{target}", key="account"), QueryOptions(topics.options(), True)
    pay(topics, topic, ada=-5, bob=-5)
    with monkeypatch.context() as release:
        release.setattr(Plan, "groups", lambda _: (frozenset(["account"]), True))
        with following(spark, OVERDRAWN.format(topic), options, into, tmp_path) as catch_up:
            catch_up()
    with following(spark, OVERDRAWN.format(topic), options, into, tmp_path) as catch_up:
        for _ in range(2):
            pay(topics, topic, ada=3, bob=1)
            catch_up()
    assert present(topics, target) == {b"bob"}
    assert caplog.text.count("has no earlier result") == 1


def test_through_spark_connect(topics, tmp_path):
    topic, target = topics.create(), topics.create()
    pay(topics, topic, ada=-5, bob=-1)
    command = [sys.executable, "-m", "millweir", "sql", OVERDRAWN.format(topic), "--follow"]
    command += ["--into", f"topic:{target}", "--key", "account", "-b", topics.bootstrap]
    command += ["--checkpoint", tmp_path / "checkpoint"]
    with connect_server(tmp_path) as url, subprocess.Popen([*command, "--master", url]) as process:

        def until(*keys):
            wait_until(lambda: process.poll() or present(topics, target) == {*keys}, keys, 400)
            assert process.poll() is None

        try:
            until(b"ada", b"bob")
            pay(topics, topic, ada=9)
            until(b"bob")
        finally:
            process.terminate()
