"""A connectors file with a database behind it, and the commands that an operator runs on it."""

import json
import threading

import pytest

from millweir.connectors import control, runner, slot_watch
from millweir.connectors.config import read_connectors
from millweir.connectors.postgres import capture
from millweir.connectors.status import statuses
from tests.cli.conftest import Cli
from tests.support.waiting import wait_until


class Shop:
    def __init__(self, broker, database, directory, name, capture):
        self.broker, self.database, self.directory, self.name = broker, database, directory, name
        self.cli = Cli(broker.bootstrap_servers, capture)
        self.file = directory / "shop.toml"
        self.file.touch()
        self._thread = None

    def add(self, section, name, **keys):
        def spelled(value):
            if isinstance(value, dict):
                return "{" + ", ".join(f"{k} = {json.dumps(v)}" for k, v in value.items()) + "}"
            return json.dumps(value)

        lines = [f"[{section}.{name}]", *(f"{key} = {spelled(v)}" for key, v in keys.items())]
        self.file.write_text(self.file.read_text() + "\n".join(lines) + "\n")
        return name

    def source(self, *tables, **keys):
        self.add(
            "sources", self.name, type="postgres", url=self.database.url, tables=tables, **keys
        )

    def sink(self, kind, topic, **keys):
        name = f"{self.name}-{kind}"
        place = (
            {"url": self.database.url, "table": "copy"} if kind == "postgres" else {"path": kind}
        )
        return self.add("sinks", name, type=kind, topic=topic, interval_seconds=0.1, **place | keys)

    def start(self):
        """A runner in this process."""
        self._stopping = threading.Event()
        given = read_connectors(self.file), self.broker.bootstrap_servers, {}, self.directory
        self._thread = threading.Thread(target=runner.run, args=(*given, self._stopping))
        self._thread.start()

    def stop(self):
        if self._thread:
            self._stopping.set()
            self._thread.join()

    def do(self, *words):
        return self.cli.text("connector", *words)

    def refusal(self, *words):
        return self.cli.error("connector", *words)

    def status(self, name=None):
        return statuses(self.broker.bootstrap_servers, {}).get(name or self.name)

    def until(self, state, detail="", name=None):
        def reached():
            found = self.status(name)
            return found and found.state == state and detail in found.detail and found

        return wait_until(reached, f"{name or self.name} to be {state} with {detail!r}")

    def until_alert(self, alert):
        wait_until(lambda: self.status().slot_alert == alert, f"the alert {alert}")

    def ops(self, table, count):
        def enough():
            found = self.broker.records(f"{self.name}.public.{table}")
            ops = "".join(json.loads(each.value)["op"] for each in found if each.value)
            return len(ops) >= count and ops

        return wait_until(enough, f"{count} events")

    def slot_and_publication(self):
        [counts] = self.database.execute(
            "SELECT (SELECT count(*) FROM pg_replication_slots WHERE database = current_database())"
            ", (SELECT count(*) FROM pg_publication)"
        )
        return counts


@pytest.fixture
def shop(shared_broker, postgres, tmp_path, unique_name, capsys, monkeypatch):
    monkeypatch.setattr(capture, "_IDLE_COMMIT_INTERVAL_S", 0.2)
    monkeypatch.setattr(capture, "_CHECK_INTERVAL_S", 0.2)
    monkeypatch.setattr(slot_watch, "_INTERVAL_S", 0.5)
    monkeypatch.setattr(control, "_SLOT_FREE_S", 3)
    shop = Shop(shared_broker, postgres, tmp_path, unique_name[-28:].lstrip("-_"), capsys)
    yield shop
    shop.stop()
    drop = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active"
    postgres.execute(drop + " AND database = current_database()")
