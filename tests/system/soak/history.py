"""What the transactional writer did, and whether a reader's account of it can be right."""

import enum
from collections import Counter
from typing import NamedTuple


class Fate(enum.Enum):
    COMMITTED = enum.auto()
    ABORTED = enum.auto()
    UNKNOWN = enum.auto()
    """Its producer failed while committing. Either outcome is right, but only as a whole."""


class Entry(NamedTuple):
    """One record. Within a partition, entries were written in this tuple's order."""

    partition: int
    transaction: int
    number: int

    def encode(self):
        return b"%d %d %d" % self

    @classmethod
    def decode(cls, value):
        return cls(*map(int, value.split()))


class History:
    def __init__(self):
        self.entries = {}
        self.fates = {}
        """Both by transaction."""

    def begin(self, entries):
        self.entries[entries[0].transaction] = entries
        self.fates[entries[0].transaction] = Fate.UNKNOWN

    def problems(self, read):
        """By kind, the entries that make `read` wrong as the whole of the topic, in its order."""
        counts = Counter(read)
        shown = {entry.transaction for entry in counts}
        written = {entry for entries in self.entries.values() for entry in entries}
        due = (
            entry
            for transaction, fate in self.fates.items()
            if fate is Fate.COMMITTED or (fate is Fate.UNKNOWN and transaction in shown)
            for entry in self.entries[transaction]
        )
        found = {
            "lost": [entry for entry in due if entry not in counts],
            "repeated": [entry for entry, count in counts.items() if count > 1],
            "reordered": list(_out_of_order(counts)),
            "aborted": [e for e in counts if self.fates.get(e.transaction) is Fate.ABORTED],
            "never written": [entry for entry in counts if entry not in written],
        }
        return {kind: entries[:10] for kind, entries in found.items() if entries}


def _out_of_order(entries):
    last = {}
    for entry in entries:
        if entry < last.get(entry.partition, entry):
            yield entry
        last[entry.partition] = entry
