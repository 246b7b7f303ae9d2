"""A broker, a source database, and `millweir connector run` in processes that can be killed."""

import json
import re
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from pyiceberg.catalog import load_catalog

import millweir
from tests.support.iceberg_table import store_properties
from tests.support.serving import MILLWEIR
from tests.support.waiting import wait_until
from tests.system.copies import comparison
from tests.system.copies.samples import quoted

KINDS = ("parquet", "delta", "postgres")
PATIENCE_S = 90
"""How long nothing may change. A connector that has failed often waits a minute."""
_EVENT = re.compile(
    r"^\S+ \S+ (\S+) (?:is running: (.*)|failed, and starts again in \S+ s: (.*))$", re.MULTILINE
)


@dataclass(eq=False)
class Sink:
    name: str
    kind: str
    topic: str
    source: str | None
    """The table that it copies, as SQL names it."""
    place: str
    """Its directory or table."""
    settings: dict = field(default_factory=dict)
    where: str = "true"
    """The source's rows that it should have."""
    is_in_bucket: bool = False


class Runner:
    """One `millweir connector run`. Its log says how its connectors are doing."""

    def __init__(self, world, name):
        self._world = world
        self._log = world.directory / f"{name}.log"
        self._log.touch()
        self._process = None
        self._names, self._log_start = [], 0

    @property
    def is_running(self):
        return self._process is not None

    def start(self, names):
        self._names, self._log_start = list(names), self._log.stat().st_size
        command = [*MILLWEIR, "connector", "run", self._world.write_file(), *self._names]
        with self._log.open("ab") as log:
            command += ["--bootstrap", self._world.broker.bootstrap_servers]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)

    def await_start(self):
        wait_until(lambda: self._events(), "a connector to start", PATIENCE_S)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()
        self._process = None

    def failures(self):
        """By connector, the causes of its failures since it last ran."""
        causes = {name: [] for name in self._names}
        for name, _, cause in self._events():
            causes[name] = [*causes[name], cause] if cause else []
        return causes

    def details(self):
        """Of those that are running."""
        last = {name: detail for name, detail, _ in self._events()}
        return {name: detail for name, detail in last.items() if detail}

    def _events(self):
        text = self._log.read_bytes()[self._log_start :].decode(errors="replace")
        assert self._process is None or self._process.poll() is None, f"it ended: {text[-3000:]}"
        _, is_unforeseen, trace = text.partition("Traceback")
        assert not is_unforeseen, f"an error that nothing foresaw, in {self._log}:{trace[:5000]}"
        return _EVENT.findall(text)


class World:
    def __init__(self, directory, broker, source, copies):
        self.directory, self.broker = directory, broker
        self.source, self.copies = source, copies
        self.sources, self.sinks = {}, []
        self.source_runner, self.sink_runner = Runner(self, "sources"), Runner(self, "sinks")
        self.story = []
        self.s3 = None
        """The fixture, where some sinks are in a bucket."""

    def add_sinks(self, name, topic, source, kinds=KINDS, **settings):
        """A kind that ends in -s3 is in the bucket."""
        added = []
        for kind, _, store in (each.partition("-") for each in kinds):
            given = f"{name}-{kind}", kind, topic, source, f"{name}_{kind}", settings
            added.append(Sink(*given, is_in_bucket=bool(store)))
        self.sinks += added
        return added

    def write_file(self):
        sections = {f"sources.{name}": each for name, each in self.sources.items()}
        for sink in self.sinks:
            keys = {"type": sink.kind, "topic": sink.topic, "interval_seconds": 1}
            if sink.kind == "postgres":
                keys |= {"url": self.copies.url, "table": sink.place}
            elif sink.kind == "iceberg":
                keys |= {"table": f"copies.{sink.place}", "catalog": "sqlite:///catalog.db"}
                keys |= {"warehouse": self.s3.url if sink.is_in_bucket else "warehouse"}
            else:
                keys |= {"path": f"{self.s3.url}/{sink.place}" if sink.is_in_bucket else sink.place}
            sections[f"sinks.{sink.name}"] = keys | sink.settings
        lines = []
        for title, keys in sections.items():
            lines.append(f"[{title}]")
            lines += (f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in keys.items())
        file = self.directory / "connectors.toml"
        file.with_suffix(".new").write_text("\n".join(lines) + "\n")
        return file.with_suffix(".new").replace(file)

    def start(self):
        """Whatever is not running."""
        if not self.source_runner.is_running:
            self.source_runner.start(self.sources)
        if not self.sink_runner.is_running:
            self.sink_runner.start(sink.name for sink in self.sinks)

    def kill(self):
        self.source_runner.kill()
        self.sink_runner.kill()

    def failures(self):
        return self.source_runner.failures() | self.sink_runner.failures()

    def running(self):
        return self.source_runner.details() | self.sink_runner.details()

    def tell(self, line, about=None):
        """Adds to the story that a failure prints. `about` is a table, if only one is touched."""
        self.story.append((about, line))

    def contents(self, sink):
        if sink.kind == "postgres":
            with comparison.connect(self.copies.url) as copies:
                return comparison.in_postgres(copies, quoted(sink.place))
        if sink.kind == "iceberg":
            return comparison.in_iceberg(self._catalog, f"copies.{sink.place}")
        if not sink.is_in_bucket:
            read = comparison.in_parquet if sink.kind == "parquet" else comparison.in_delta
            return read(self.directory / sink.place)
        if sink.kind == "delta":
            options = {"allow_http": "true", "aws_endpoint_url": self.s3.server.endpoint}
            return comparison.in_delta(f"{self.s3.url}/{sink.place}", options)
        with tempfile.TemporaryDirectory() as directory:  # DuckDB would download its S3 client
            bucket = self.s3.bucket()
            for key in self.s3.keys(sink.place):
                if key.endswith(".parquet") and (found := bucket.get(key)):
                    Path(directory, Path(key).name).write_bytes(found.data)
            return comparison.in_parquet(directory)

    @cached_property
    def _catalog(self):
        store = store_properties(self.s3.server) if self.s3 else {}
        return load_catalog("default", uri=f"sqlite:///{self.directory}/catalog.db", **store)

    def await_copies(self, sinks):
        watch = Watch(self, sinks)
        while watch.differences():
            watch.wait()


class Watch:
    """Compares sinks with sources that are at rest, until each has been equal."""

    def __init__(self, world, sinks, others=None):
        """`others` has, by sink of no source table, what says how its contents are wrong."""
        self._world = world
        self._judges = dict(others or {})
        with comparison.connect(world.source.url) as source:
            for sink in sinks:
                wanted = comparison.expected(source, sink.source, sink.kind, sink.where)
                self._judges[sink] = partial(comparison.difference, wanted)
        self._found = dict.fromkeys(self._judges, "")
        self._changed_at, self._took_s = time.monotonic(), 0

    def differences(self):
        started = time.monotonic()
        found = {sink: why for sink in self._found if (why := self._difference(sink))}
        self._took_s = time.monotonic() - started
        if found != self._found:
            self._found, self._changed_at = found, time.monotonic()
        return found

    def wait(self):
        __tracebackhide__ = True
        failures = self._world.failures()
        if time.monotonic() - self._changed_at > PATIENCE_S:
            lines = [f"{sink.name} is no copy: {why}" for sink, why in self._found.items()]
            lines += (f"{name} fails: {causes[-1]}" for name, causes in failures.items() if causes)
            raise NoCopy("\n".join(lines), {sink.source for sink in self._found})
        time.sleep(max(0.3, 2 * self._took_s))  # the connectors need the CPU more

    def _difference(self, sink):
        try:
            return self._judges[sink](self._world.contents(sink))
        except comparison.Unreadable as error:
            return f"it can't be read: {error}"


class NoCopy(AssertionError):
    def __init__(self, message, tables):
        super().__init__(message)
        self.tables = tables


@contextmanager
def new_world(seed, directory, source, copies, settings=None):
    """A failure inside it gets the seed, and the story of the first table that it concerns."""
    with ExitStack() as stack:
        broker = stack.enter_context(millweir.Broker(settings=settings))
        world = World(directory, broker, source, copies)
        stack.callback(world.kill)
        try:
            yield world
        except Exception as error:
            (directory / "story").write_text("".join(f"{line}\n" for _, line in world.story))
            table = min(filter(None, getattr(error, "tables", ())), default=None)
            lines = [line for about, line in world.story if not table or about in (None, table)]
            error.add_note(
                f"Seed {seed}. The whole story and the logs are in {directory}. Its end:"
            )
            error.add_note("\n".join(f"  {line[:220]}" for line in lines[-40:]))
            raise
