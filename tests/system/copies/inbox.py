"""The files that a directory source reads, and which of their lines a topic or a table must have.

Each line is a number. The judge may take some out of the topic, and those are then excused.
"""

import json
from collections import Counter

from tests.system.copies.changes import FILES

_LINES = 5


class Inbox:
    def __init__(self, world, changes):
        self._world, self._changes = world, changes
        self._directory = world.directory / "inbox"
        self._directory.mkdir()
        self._files = {}
        self._count = 0
        self.taken = frozenset()
        self._may_repeat = set()

    def grow(self, random):
        """By a new file, or at the end of the last one."""
        is_new = not self._files or random.random() < 0.7
        path = self._directory / f"{self._count:06}.jsonl" if is_new else max(self._files)
        numbers = range(self._count, self._count + _LINES)
        with path.open("a") as file:
            file.writelines(f'{{"n": {number}}}\n' for number in numbers)
        self._files.setdefault(path, set()).update(numbers)
        self._count += _LINES

    def in_topic(self):
        records = self._world.broker.records(FILES) if self._changes.exists(FILES) else []
        return Counter(json.loads(each.value)["n"] for each in records)

    def forget(self):
        """The ledger has lost positions. Nothing is known of a file that the topic lost too."""
        self._may_repeat.update(*(lines for lines in self._files.values() if lines & self.taken))

    def touch_unsent(self):
        """The way on for a source that has had to take files as sent."""
        assert self._may_repeat, "the source has no cause to take a file as sent"
        sent = self.taken | self.in_topic().keys()
        for path, lines in self._files.items():
            if lines - sent:
                path.touch()

    def difference(self, found, may_lack):
        doubled = {number for number, count in found.items() if count > 1} - self._may_repeat
        assert not doubled, f"the files' lines {sorted(doubled)} are there twice"
        lacking = set(range(self._count)) - may_lack - found.keys()
        return f"it lacks the lines {sorted(lacking)}" if lacking else None

    def is_sent(self):
        return not self.difference(self.in_topic(), self.taken)
