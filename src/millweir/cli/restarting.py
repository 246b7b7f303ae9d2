"""`millweir run --restart`: runs a job in a process of its own, again after every failure.

Each attempt has a new JVM, in case the last died or ran out of memory. The two processes share a
socket: the attempt reports its groups and its error there, and ends once the socket closes.
"""

import os
import re
import select
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec

from millweir.backoff import delay_after
from millweir.cli.interrupt import INTERRUPTED
from millweir.cli.terminal import complain
from millweir.client.brokers import Brokers
from millweir.connectors import jobs, ledger
from millweir.connectors.jobs import Job, JobState
from millweir.failure import MillweirError

_SOCKET = "_MILLWEIR_RESTARTER"
_FIRST_DELAY_S = 1.0
_MAX_DELAY_S = 60.0
_HEALTHY_AFTER_S = 300
_STATUS_TIMEOUT_S = 5
_POLL_S = 0.2
_MAX_ERROR = 2000
_PASSWORD = re.compile(r"(?<=://)([^\s/:@]*:)\S+(?=@)|(password=)[^\s&]+", re.IGNORECASE)


class _Report(msgspec.Struct):
    groups: tuple[str, ...] = ()
    error: str | None = None


class Attempt:
    """The job's end of the socket."""

    def __init__(self, descriptor: int, groups: Collection[str]) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._groups = groups
        threading.Thread(target=self._watch, daemon=True).start()

    @classmethod
    def of_this_process(cls, groups: Collection[str]) -> "Attempt | None":
        """`groups` grows as the job's streams report."""
        descriptor = os.environ.pop(_SOCKET, None)
        return None if descriptor is None else cls(int(descriptor), groups)

    def report(self, error: str | None = None) -> None:
        if error is not None:
            error = _PASSWORD.sub(r"\1\2***", " ".join(error.split()))[:_MAX_ERROR]
        with suppress(OSError):
            self._socket.sendall(msgspec.json.encode(_Report((*self._groups,), error)) + b"\n")

    def _watch(self) -> None:
        while not select.select([self._socket], [], [], 1)[0]:
            self.report()
        os.kill(os.getpid(), signal.SIGTERM)


class Restarter:
    def __init__(self, name: str, command: Sequence[str], brokers: Brokers) -> None:
        self._command = command
        self._brokers = replace(brokers, timeout_s=_STATUS_TIMEOUT_S)
        self._job = Job(name=name, host=socket.gethostname())
        self._news = threading.Event()
        self._process: subprocess.Popen[bytes] | None = None
        self._is_stopping = False

    def run(self) -> int:
        """Until the job succeeds or a signal stops it. Returns the exit status."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._stop)
        publisher = threading.Thread(target=self._publish, daemon=True)
        publisher.start()
        job, failures = self._job, 0
        while not self._is_stopping:
            began = time.monotonic()
            if (error := self._attempt()) is None or self._is_stopping:
                break
            failures = 1 if time.monotonic() - began > _HEALTHY_AFTER_S else failures + 1
            delay_s = delay_after(failures, _FIRST_DELAY_S, _MAX_DELAY_S)
            job.restarts, job.last_error, job.failed = job.restarts + 1, error, time.time()
            self._enter(JobState.RESTARTING)
            complain(f"{job.name} failed, and starts again in {delay_s:g} s")
            deadline = time.monotonic() + delay_s
            while not self._is_stopping and time.monotonic() < deadline:
                time.sleep(_POLL_S)
        self._enter(JobState.STOPPED if self._is_stopping else JobState.FINISHED)
        publisher.join(2 * _STATUS_TIMEOUT_S)
        return INTERRUPTED if self._is_stopping else 0

    def _attempt(self) -> str | None:
        """Why it failed, if it did."""
        ours, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, it gets Ctrl-C from here alone, and not twice.
            self._process = process = subprocess.Popen(
                self._command,
                env={**os.environ, _SOCKET: str(theirs.fileno())},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        if self._is_stopping:
            process.terminate()
        self._enter(JobState.RUNNING)
        error = None
        with ours, ours.makefile("rb") as lines:
            for line in lines:
                report = msgspec.json.decode(line, type=_Report)
                error = report.error or error
                if not set(report.groups) <= set(self._job.groups):
                    self._job.groups = tuple(sorted({*self._job.groups, *report.groups}))
                    self._news.set()
            status = process.wait()
        if status < 0:
            return f"it was ended by a signal: {signal.strsignal(-status)}"
        return (error or f"it exited with status {status}") if status else None

    def _stop(self, number: int, _: object) -> None:
        self._is_stopping = True
        if self._process is not None:
            self._process.send_signal(number)

    def _enter(self, state: JobState) -> None:
        self._job.state = state
        self._news.set()

    def _publish(self) -> None:
        """On a thread, since the job must not wait for a broker that may be why it fails."""
        job, has_begun, has_warned, is_last = self._job, False, False, False
        while not is_last:
            self._news.clear()
            is_last = job.has_ended
            try:
                with self._brokers.connect() as cluster:
                    if not has_begun:
                        ledger.ensure(cluster)
                        for earlier in jobs.read(cluster):  # in case it now fails at its start
                            if earlier.name == job.name and not job.groups:
                                job.groups = earlier.groups
                    has_begun = True
                    jobs.write(cluster, job)
                has_warned = False
            except MillweirError as error:
                if not has_warned:
                    complain(f"the state of {job.name} can't be shown beside its lag: {error}")
                has_warned = True
            self._news.wait(0 if is_last else ledger.HEARTBEAT_S)
