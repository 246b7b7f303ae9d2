"""Table writers that die, fall asleep or lose replies at a chosen request to their bucket."""

import threading
from contextlib import suppress

import pyarrow as pa

from millweir.buckets.bucket import BucketError
from millweir.buckets.cloud import CloudBucket
from millweir.buckets.directory import DirectoryBucket
from millweir.failure import MillweirError
from millweir.tables.kinds import table_sink
from millweir.tables.sink import TaskAttempt

_WRITES = ("put", "swap", "copy", "move", "delete")
_READS = ("get", "read", "stat", "list", "objects")
_here = threading.local()


class Killed(BaseException):
    pass


def watch_buckets(monkeypatch):
    """A bucket's requests then go through the writer that opened it."""

    def opened(original):
        def open_as_the_writers(bucket, *arguments):
            original(bucket, *arguments)
            bucket.writer = getattr(_here, "writer", None)

        return open_as_the_writers

    def watched(name, original, is_one_step):
        def request(bucket, *arguments, **named):
            def carry_out():
                _here.is_inside = is_one_step  # a directory's swap reads under its lock
                try:
                    return original(bucket, *arguments, **named)
                finally:
                    _here.is_inside = False

            if getattr(_here, "is_inside", False) or not getattr(bucket, "writer", None):
                return original(bucket, *arguments, **named)
            return bucket.writer.request(name in _WRITES, carry_out)

        return request

    for kind in (CloudBucket, DirectoryBucket):
        monkeypatch.setattr(kind, "__init__", opened(kind.__init__))
        for name in _WRITES + _READS:
            is_one_step = kind is DirectoryBucket or name != "move"
            monkeypatch.setattr(kind, name, watched(name, getattr(kind, name), is_one_step))


class Writer(threading.Thread):
    """One run of one batch, as Spark makes it: stage, commit, and abort if that fails.

    `fault` comes at its write number `step`:
    - "dies" before it, and "sleeps" before it until `wake`;
    - "loses the reply": it is carried out, and fails;
    - "hears late": it is carried out, and after `wake` a swap is sent again;
    - a function is called before it.
    """

    def __init__(self, table, spec, batch, rows, fault=None, step=0):
        super().__init__(daemon=True)
        self.error, self.has_committed, self.was_hit = None, False, False
        self._write, self._fault, self._steps_left = (table, spec, batch, rows), fault, step
        self._awake, self._is_still = threading.Event(), threading.Event()
        self._counting = threading.Lock()
        self.start()
        assert self._is_still.wait(120)

    def wake(self):
        self._awake.set()
        self.join(120)
        assert not self.is_alive()
        if self.error and not isinstance(self.error, MillweirError | Killed):
            raise self.error
        return self

    def run(self):
        table, spec, batch, rows = self._write
        _here.writer, staged, columns = self, [], spec.columns
        columns = columns.append(pa.field("gone", pa.bool_())) if spec.delete_when else columns
        try:
            sink = table_sink(table.address, spec)
            try:
                arrow = pa.record_batch(list(zip(*rows, strict=True)), columns)
                staged = [sink.stage(iter([arrow]), TaskAttempt(batch, 0, 0))]
                sink.commit(staged, batch)
                self.has_committed = True
            except MillweirError:
                with suppress(MillweirError):
                    sink.abort(staged, batch)
                raise
        except BaseException as error:
            self.error = error
        self._is_still.set()

    def request(self, is_write, carry_out):
        with self._counting:
            is_hit = is_write and self._steps_left == 0 and self._fault is not None
            self._steps_left -= is_write
            self.was_hit |= is_hit
        if self.was_hit and self._fault == "dies":
            raise Killed
        if self.was_hit and self._fault == "sleeps":
            self._sleep()
        if is_hit and callable(self._fault):
            self._fault()
        result = carry_out()
        if is_hit and self._fault == "loses the reply":
            raise BucketError("the store did not answer")
        if is_hit and self._fault == "hears late":
            self._sleep()
            return carry_out() if isinstance(result, str) else result
        return result

    def _sleep(self):
        self._is_still.set()
        self._awake.wait()
