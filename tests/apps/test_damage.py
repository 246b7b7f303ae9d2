"""A batch that was damaged on its way stops an app's readers, and reaches none of its code."""

import resource
import subprocess
import sys
from pathlib import Path

import pytest

from millweir.apps import App, MillweirError
from tests.support.damaging_proxy import damaging_proxy
from tests.support.waiting import wait_until

pytestmark = pytest.mark.millweir_only


@pytest.fixture
def misled(bootstrap):
    with damaging_proxy(bootstrap, b'"cents":100', b'"cents":900') as address, App(address) as app:
        yield app


def test_a_table_refuses_a_damaged_row(app, misled, unique_name):
    app.table(unique_name)["ada"] = {"cents": 100}
    with pytest.raises(MillweirError, match=f"{unique_name}-0 came damaged"):
        misled.table(unique_name).get("ada")


@pytest.mark.parametrize("kind", ["group", "queue"])
def test_a_worker_stops_at_a_damaged_record_which_is_not_lost(app, misled, topics, kind):
    name, seen = topics.create(), []
    app.publish(name, {"cents": 100})
    misled.worker(name, **{kind: name})(lambda message: seen.append(message.value))
    with pytest.raises(MillweirError, match=f"{name}-0 came damaged"):
        misled.run()
    if kind == "queue":  # librdkafka rejects it, and the broker's copy is sound
        letters = f"dlq.{name}"
        wait_until(lambda: letters in topics.admin.list_topics(timeout=60).topics, "a letter")
        app.worker(letters, group=letters)(lambda message: seen.append(message.value))
    else:
        app.worker(name, group=name)(lambda message: seen.append(message.value))
    app.start()
    assert wait_until(lambda: seen, "the record") == [{"cents": 100}]


def test_damage_that_makes_librdkafka_abort_is_neither_handled_nor_lost(app, topics, bootstrap):
    name = topics.create()
    app.publish(name, b'{"cents":100}' + bytes(500))
    with damaging_proxy(bootstrap, b'"cents":100', b'"cents":900') as address:
        program = [Path(__file__).with_name("programs.py"), address, "print_values", name]
        ended = subprocess.run(
            [sys.executable, *program],
            capture_output=True,
            timeout=120,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)),
        )
    assert ended.returncode != 0
    assert not ended.stdout
    assert topics.committed(name, name)[0] <= 0
