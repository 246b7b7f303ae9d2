"""A seeded model of a disk.

The fault model:

- `crash()` is the death of the process. Everything written stays, synced or not. Open files and
  background jobs are gone.
- `power_loss()` is a crash that also decides, file by file, the fate of each byte written since
  that file's last sync: all kept, all lost, cut anywhere, cut and padded with zeros, or kept
  around a hole of zeros. An unsynced truncation may be undone, old bytes showing behind new ones.
- Each change to a directory since its last `sync_dir` is kept or lost on its own, in any
  combination. A rename within a directory is atomic. Syncing a file does not save its name.
- Synced bytes never change: there is no bit rot.
- With `capacity` set, a write that does not fit fails whole with ENOSPC.
- With `fail_syncs` set, a sync fails with EIO and saves nothing.
- With `fuse` set to n, the nth change from now raises `Interrupted` in place of happening, so a
  test can stop the process between any two steps.
- A background job runs after one random delay and reports after another, so jobs finish in any
  order, and the loop runs on between a job's work and its result.
"""

import errno
import os
from functools import partial

from millweir.server.pending import Pending

SMALLEST_HOLE = 17
"""A real one is a sector. A shorter one could zero just a leader epoch, which no CRC covers."""


class Interrupted(BaseException):
    """The fuse burnt down. Call `crash` or `power_loss` next."""


def _error(code, path):
    return OSError(code, os.strerror(code), path)


class _Inode:
    def __init__(self):
        self.data = bytearray()
        self.modified_ms = 0
        self.safe = 0  # this many bytes are the same in memory and on the platter
        self.cut_off = b""  # synced bytes after those, which an unsynced truncation removed

    def sync(self):
        self.safe = len(self.data)
        self.cut_off = b""

    def truncate(self, size):
        if size < self.safe:
            self.cut_off = bytes(self.data[size : self.safe]) + self.cut_off
            self.safe = size
        del self.data[size:]

    def lose_power(self, random):
        tail = self.data[self.safe :]
        if tail:
            low, high = sorted(random.randint(0, len(tail)) for _ in range(2))
            high = min(max(high, low + SMALLEST_HOLE), len(tail))
            torn = tail[:low] + bytes(high - low)
            tail = random.choice([tail, b"", b"", tail[:low], torn, torn + tail[high:]])
        if self.cut_off and random.random() < 0.5:
            tail = tail + self.cut_off[len(tail) :]
        self.data[self.safe :] = tail
        self.sync()

    def used(self):
        return len(self.data)


class _Directory:
    def __init__(self):
        self.entries = {}
        self.synced = {}
        self.changes = []  # each maps names to a node, or to None for a removal

    def change(self, change):
        self.changes.append(change)
        self._apply(self.entries, change)

    def sync(self):
        self.synced = dict(self.entries)
        self.changes = []

    def lose_power(self, random):
        keep = random.choice([0.0, 0.5, 0.9, 1.0]) if self.changes else 0.0
        self.entries = self.synced
        for change in self.changes:
            if random.random() < keep:
                self._apply(self.entries, change)
        self.sync()
        for name in sorted(self.entries):
            self.entries[name].lose_power(random)

    def used(self):
        return sum(node.used() for node in self.entries.values())

    @staticmethod
    def _apply(entries, change):
        for name, node in change.items():
            if node is None:
                entries.pop(name, None)
            else:
                entries[name] = node


class SimSlice:
    def __init__(self, inode, position, size):
        self._inode = inode
        self._position = position
        self.is_intact = None
        self._size = size

    def __len__(self):
        return self._size

    def read(self):
        return bytes(self._inode.data[self._position : self._position + self._size])


class SimFile:
    def __init__(self, disk, path, inode):
        self._disk = disk
        self._path = path
        self._inode = inode
        self._life = disk.life
        self._closed = False
        self._uncut_from = len(inode.data)

    @property
    def size(self):
        return len(self._inode.data)

    def append(self, data):
        self._check()
        self._disk.step()
        self._disk.reserve(len(data), self._path)
        self._inode.data += data
        self._inode.modified_ms = self._disk.clock.wall_ms()

    def read(self, position, size):
        self._check()
        return bytes(self._inode.data[position : position + size])

    def read_cached(self, position, size):
        return self.read(position, size)

    def peek(self, position, size):
        return self.read_cached(position, size)

    def is_fresh(self, start, stop):
        # Tests damage an inode's bytes directly, so only a disk that is told to vouches for them.
        return (
            self._disk.vouches
            and not self._closed
            and self._uncut_from <= start < stop <= self.size
        )

    def slice(self, position, size):
        self._check()
        return SimSlice(self._inode, position, size)

    def chunk(self, position, size):
        # Far below the real threshold, so that small runs meet both forms.
        return self.slice(position, size) if size > 1024 else self.read(position, size)

    def truncate(self, size):
        self._check()
        self._disk.step()
        self._uncut_from = max(self._uncut_from, self.size)
        self._inode.truncate(size)
        self._inode.modified_ms = self._disk.clock.wall_ms()

    def sync(self):
        if not self._closed:
            self._check()
            self._disk.sync_node(self._inode, self._path)

    def close(self):
        self._closed = True

    def _check(self):
        if self._closed:
            raise _error(errno.EBADF, self._path)
        assert self._life == self._disk.life, f"{self._path} was used by a dead process"
        # The real disk may reopen a file by name at any time.
        assert self._disk.find(self._path) is self._inode, f"{self._path} moved while open"


class SimDisk:
    def __init__(self, clock, random):
        self.clock = clock
        self.capacity = None
        self.fail_syncs = False
        self.vouches = False
        self.fuse = None
        self.max_job_delay_ms = 4.0
        self.life = 0
        self._random = random
        self._root = _Directory()

    # Faults

    def crash(self):
        self.life += 1
        self.fuse = None

    def power_loss(self):
        self.crash()
        self._root.lose_power(self._random)

    def wipe(self):
        self.crash()
        self._root = _Directory()

    # The Disk port

    def open(self, path):
        inode = self.find(path)
        if inode is None:
            inode = _Inode()
            self._link(path, inode)
        return SimFile(self, path, inode)

    def exists(self, path):
        return self.find(path) is not None

    def names(self, directory):
        return sorted(self._require(directory).entries)

    def make_dir(self, directory):
        if not self.exists(directory):
            self.make_dir(directory.rpartition("/")[0])
            self._link(directory, _Directory())

    def rename(self, source, target):
        node = self._require(source)
        parent, _, old = source.rpartition("/")
        target_parent, _, new = target.rpartition("/")
        assert parent == target_parent, "only renames within a directory are modelled"
        self.step()
        self._require(parent).change({old: None, new: node})

    def remove(self, path):
        node = self.find(path)
        if isinstance(node, _Directory):
            for name in sorted(node.entries):
                self.remove(f"{path}/{name}")
        if node is not None:
            self._link(path, None)

    def read_file(self, path):
        inode = self.find(path)
        return None if inode is None else bytes(inode.data)

    def is_cached(self, path):
        return True

    def modified_ms(self, path):
        if (node := self.find(path)) is None:
            raise _error(errno.ENOENT, path)
        return node.modified_ms

    def replace_file(self, path, data):
        file = self.open(path + ".tmp")
        file.truncate(0)
        file.append(data)
        file.sync()
        self.rename(path + ".tmp", path)
        self.sync_dir(path.rpartition("/")[0])

    def sync_file(self, path):
        if self.exists(path):
            self.sync_node(self.find(path), path)

    def sync_dir(self, directory):
        self.sync_node(self._require(directory), directory)

    def space(self):
        total = 2**40 if self.capacity is None else self.capacity
        return total, max(0, total - self._root.used())

    def run(self, job, gently=False):
        pending = Pending()

        def work():
            try:
                settle = partial(pending.resolve, job())
            except Exception as error:
                settle = partial(pending.fail, error)
            self._later(settle)

        self._later(work)
        return pending

    # Shared with SimFile

    def find(self, path):
        node = self._root
        for name in path.split("/") if path else ():
            node = node.entries.get(name) if isinstance(node, _Directory) else None
        return node

    def step(self):
        if self.fuse is not None:
            self.fuse -= 1
            if self.fuse <= 0:
                raise Interrupted

    def reserve(self, size, path):
        if self.capacity is not None and size > self.space()[1]:
            raise _error(errno.ENOSPC, path)

    def sync_node(self, node, path):
        self.step()
        if self.fail_syncs:
            raise _error(errno.EIO, path)
        node.sync()

    def _require(self, path):
        node = self.find(path)
        if node is None:
            raise _error(errno.ENOENT, path)
        return node

    def _link(self, path, node):
        parent, _, name = path.rpartition("/")
        directory = self._require(parent)
        self.step()
        directory.change({name: node})

    def _later(self, action):
        life = self.life
        delay_ms = self._random.uniform(0, self.max_job_delay_ms)
        self.clock.call_later(delay_ms, lambda: action() if life == self.life else None)
