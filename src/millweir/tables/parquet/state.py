"""What millweir keeps in a Parquet table's `_millweir`: its state, and a log of its commits."""

from collections.abc import Iterator

import msgspec
import pyarrow as pa

from millweir.buckets.bucket import Bucket, NoSuchObject
from millweir.failure import MillweirError
from millweir.tables.parquet.layout import FileName
from millweir.tables.sink import Mark
from millweir.tables.upkeep import WEEK_MS
from millweir.tables.versioned import decoded

VERSION = 2
HOME = "_millweir"
STATE = f"{HOME}/state.json"
STAGED = f"{HOME}/staged"
LOG = f"{HOME}/log"
KEPT = f"{HOME}/kept"
"""Copies of replaced files that a stream may have yet to read."""
COMMITS_PER_OBJECT = 32
"""Readers list every object in a table, so there must not be one for each commit."""


class Rows(msgspec.Struct, frozen=True, array_like=True):
    """A run of a file's rows."""

    key: str
    start: int = 0
    count: int | None = None
    """None for all that follow."""
    size: int = 0
    """About how many bytes."""


class Commit(msgspec.Struct, omit_defaults=True):
    """Enough to tell which files the table had before it, and where their rows are after it."""

    id: str
    changes_rows: bool = False
    added: list[Rows] = []
    created: list[str] = []
    sizes_before: dict[str, int] = {}
    """Of the files that it removed or replaced."""
    removed: list[str] = []
    moved: dict[str, Rows] = {}
    """Where a file's rows are now: in a joined file, or in a kept copy."""
    changed: list[str] = []
    """The files that have other rows now, and of which no copy was kept."""
    lost: list[str] = []
    """The files whose rows cannot be read any more."""


class State(msgspec.Struct):
    version: int
    nonce: str = ""
    """A store may tell versions apart by their bytes alone."""
    last_batches: dict[str, int] = {}
    positions: dict[str, str] = {}
    schema: bytes = b""
    partition_by: tuple[str, ...] = ()

    # What is left to do if one of these staged files is still there, in this order.
    remove: tuple[str, ...] = ()
    replace: dict[str, str] = {}
    """By the key that it gets, a staged file's name."""
    publish: dict[str, str] = {}
    """The same, for new keys."""
    discard: tuple[str, ...] = ()
    add: tuple[str, ...] = ()
    """Version 1's `publish`."""

    owners: dict[str, str] = {}
    """Whose rows a file has, where its name no longer says. Empty for several writers'."""
    open_files: tuple[str, ...] = ()
    """Those that take new keys, at most one in a partition."""
    sizes: dict[str, int] = {}
    """Of our files, if the last commit had a key."""
    placeholder: str = ""
    """The file without rows that shows readers an empty table's columns."""

    commits: int = 0
    recent: tuple[Commit, ...] = ()
    """The last `COMMITS_PER_OBJECT`."""
    keep_ms: int = WEEK_MS
    joins_files: bool = True
    appended_ms: int = 0
    expired_ms: int = 0
    rewritten: tuple[str, ...] = ()
    """The files of which a copy was kept before. One for each name bounds the space taken."""

    @property
    def columns(self) -> pa.Schema | None:
        return pa.ipc.read_schema(pa.py_buffer(self.schema)) if self.schema else None

    def recently_removed(self) -> set[str]:
        """Files to ignore: a store may finish a dead writer's copy late, and bring one back."""
        return {key for commit in self.recent for key in commit.removed if FileName.of(key)}

    def mark(self, writer: str) -> Mark | None:
        number = self.last_batches.get(writer)
        return None if number is None else Mark(number, self.positions.get(writer, ""))


class _LogObject(msgspec.Struct):
    version: int
    commits: tuple[Commit, ...]


def load_state(bucket: Bucket) -> tuple[State, str | None]:
    """With its version in the bucket, which is None if there is no state yet."""
    if (found := bucket.get(STATE)) is None:
        return State(VERSION), None
    state = decoded(found.data, State, VERSION, f"{bucket}/{STATE}")
    state.publish |= {f"part-{name}.parquet": name for name in state.add}
    if state.version == 1:  # Its readers may count on files that stay.
        state.joins_files = False
    return state, found.version


def is_latest(bucket: Bucket, state: State) -> bool:
    """Whether the stored state is still this one. Only its nonce is read, as it may be large."""
    try:
        return bool(state.nonce) and state.nonce.encode() in bytes(bucket.read(STATE, 0, 64))
    except NoSuchObject:
        return False


def log_recent(bucket: Bucket, state: State) -> None:
    """Stores the recent commits in the log, if they fill an object. Call it before a commit.

    Every writer would write the same bytes, so the write needs no condition.
    """
    if state.commits and not state.commits % COMMITS_PER_OBJECT:
        data = msgspec.json.encode(_LogObject(VERSION, state.recent))
        bucket.put(_log_key(state.commits - COMMITS_PER_OBJECT), data)


def commits_after(bucket: Bucket, state: State, number: int) -> Iterator[Commit]:
    """Oldest first. A table's first commit has the number 1."""
    before_recent = state.commits - len(state.recent)
    while number < before_recent:
        first = number - number % COMMITS_PER_OBJECT
        if (found := bucket.get(key := _log_key(first))) is None:
            raise MillweirError(
                f"the table {bucket} no longer has its history from commit {number + 1} on; start"
                " over with a new checkpoint and a new target, and give the table's writer a"
                " longer keepSnapshots"
            )
        commits = decoded(found.data, _LogObject, VERSION, f"{bucket}/{key}").commits
        yield from commits[number - first :]
        number = first + len(commits)
    yield from state.recent[number - before_recent :]


def _log_key(before: int) -> str:
    return f"{LOG}/{before + 1:020}.json"
