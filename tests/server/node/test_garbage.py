"""Serving leaves nothing for the garbage collector, whose pauses would hold up every client."""

import os
import signal

from tests.support.waiting import wait_until
from tests.support.wire import WireTopic

ROUNDS = 300
COUNTER = """
import gc, pathlib, signal

def count(*_):
    gc.disable()
    with pathlib.Path(__file__).with_name("counts").open("a") as counts:
        print(gc.collect(), file=counts)

signal.signal(signal.SIGUSR1, count)
"""


def test_writes_and_waiting_fetches_leave_no_cycles(start_broker, monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(COUNTER)
    counts = tmp_path / "counts"
    counts.touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    broker = start_broker()

    def garbage():
        before = len(counts.read_text().split())
        os.kill(broker.nodes[0].pid, signal.SIGUSR1)
        return int(wait_until(lambda: counts.read_text().split()[before:], "the count")[0])

    topic = WireTopic(broker.bootstrap_servers, "events")
    garbage()
    for offset in range(ROUNDS):
        assert topic.fetch(offset, max_wait_ms=1, min_bytes=1).records == b""
        topic.append(b"event")
    assert garbage() < ROUNDS
    topic.close()
