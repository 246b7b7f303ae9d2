"""Keeps a read model up to date with a Spark stream, and builds it anew beside the served one."""

from __future__ import annotations

import fcntl
import shutil
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from millweir.apps.clients import Clients, log
from millweir.apps.read_model import ReadModel
from millweir.failure import MillweirError
from millweir.pipelines import session
from millweir.private import make_private
from millweir.security.client_settings import is_security_setting

if TYPE_CHECKING:
    from millweir.pipelines.projection import ProjectionStream

_CHECK_S = 0.2


@dataclass
class Projection:
    """`open_events` is given if the topic is an event store's."""

    clients: Clients
    topic: str
    open_events: Callable[[], object] | None
    project: Callable[[Any], object]
    model: ReadModel
    key: Sequence[str]
    version: int
    typed: bool
    _rows: object = field(init=False)
    _columns: list[str] = field(init=False)

    def prepare(self) -> None:
        if self.open_events:
            self.open_events()
        self.clients.existing_topic(self.topic)
        self.model._generations()
        make_private(self._checkpoints)  # Spark's state holds values of the records
        spark = session()
        from millweir.pipelines.projection import columns, read

        options = {"kafka.bootstrap.servers": self.clients.bootstrap, "subscribe": self.topic}
        options["failOnDataLoss"] = str(not self.clients.skip_lost)
        for name, value in self.clients.settings.items():
            if is_security_setting(name):
                options[f"kafka.{name}"] = value
        if self.typed:
            options |= {"valueFormat": "registry", **self.clients.schemas.settings}
        self._rows = self.project(read(spark, options, as_events=self.open_events is not None))
        self._columns = columns(self._rows)
        if not self.key or not set(self.key) <= set(self._columns):
            raise MillweirError(
                f"the key {list(self.key)} is not among the projection's columns, {self._columns}"
            )

    def run(self, stopping: threading.Event) -> None:
        with self.model._path.with_suffix(".lock").open("a") as lock:
            while not _try_to_lock(lock.fileno()):  # another process projects; this one stands by
                if stopping.wait(_CHECK_S):
                    return
            while not stopping.is_set():
                self._serve_one_generation(stopping)

    def _serve_one_generation(self, stopping: threading.Event) -> None:
        """Until the next one has taken its place."""
        now = self.model._generations()
        self._clear_checkpoints(but=now.served)
        with ExitStack() as serving:
            # Another version's state does not fit this code. Its rows are served as they are.
            if now.served and now.version == self.version and self._is_in_step(now.served):
                stream = self._start(now.served, serving, to_end=False)
                while self.model._generations().wanted <= now.served:
                    if stream.has_ended():
                        raise MillweirError(f"the stream of {self.model._name!r} was stopped")
                    if stopping.wait(_CHECK_S):
                        return
            number = self.model._begin(self._columns, self.key)
            log.info("building generation %d of %s", number, self.model._name)
            if not self._catch_up(number, stopping):
                return
        # Once more with the old one stopped, so that no reader sees the model go back in time.
        if not now.served or self._catch_up(number, stopping):
            self.model._switch(self.version)

    def _is_in_step(self, number: int) -> bool:
        """With a lost or older checkpoint, the stream would write old totals over the rows. With
        older rows, it would skip the changes between.
        """
        commits = (self._checkpoints / str(number)).glob("commits/[0-9]*")
        done = max((int(each.name) for each in commits if each.name.isdecimal()), default=None)
        written = self.model._last_batch(number)
        return done is not None and written in (None, done, done + 1)

    def _catch_up(self, number: int, stopping: threading.Event) -> bool:
        with ExitStack() as running:
            stream = self._start(number, running, to_end=True)
            while not stream.has_ended():
                if stopping.wait(_CHECK_S):
                    return False
        return True

    def _start(self, number: int, cleanup: ExitStack, *, to_end: bool) -> ProjectionStream:
        from millweir.pipelines.projection import ProjectionStream

        write = partial(self.model._write, number, self._columns, self.key)
        stream = ProjectionStream(self._rows, self._checkpoints / str(number), write, to_end=to_end)
        cleanup.callback(stream.stop)
        return stream

    @property
    def _checkpoints(self) -> Path:
        return self.model._path.with_suffix(".checkpoints")

    def _clear_checkpoints(self, *, but: int) -> None:
        for checkpoint in self._checkpoints.glob("*"):
            if checkpoint.name.isdecimal() and int(checkpoint.name) != but:
                shutil.rmtree(checkpoint)


def _try_to_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
