"""The sweep: compares a partition's objects with its manifest, a thousand at a time.

It needs no clock to be safe. An object is an orphan only if its name is of our pattern, says that
this leader or an earlier one wrote it, and is not in the manifest. The leader then swaps that
manifest before it deletes: no earlier writer, and no late request, can name the object after that.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from millweir.buckets.bucket import NoSuchObject
from millweir.history.chain import Chain, Entry, LoadPage, Page
from millweir.history.folder import Folder
from millweir.history.framing import DamagedObject
from millweir.history.names import Name, Writer, parse_name
from millweir.server.node.history.pieces import BrokenEntry

MAX_LISTED = 1000


class Findings(NamedTuple):
    orphans: list[str]
    missing: Entry | None
    """The first that the manifest names, and the bucket lacks."""
    after: str
    """Where to go on, or "" at the end."""


def list_names(folder: Folder, after: str = "") -> tuple[dict[str, Name], str]:
    """The next objects of our pattern, and where to go on."""
    keys = [each.key for each in islice(folder.bucket.list(folder.directory, after), MAX_LISTED)]
    names = (key.removeprefix(folder.key("")) for key in keys)
    ours = {name: parsed for name in names if (parsed := parse_name(name))}
    return ours, keys[-1] if len(keys) == MAX_LISTED else ""


def compare(folder: Folder, chain: Chain, writer: Writer, after: str) -> Findings:
    listed, next_after = list_names(folder, after)
    # Names sort by their first offset, so only the pages between these two are read.
    low, high = (key.removeprefix(folder.key("")) for key in (after, next_after or "~"))
    try:
        entries = list(_entries(chain, folder.page, low, high))
    except BrokenEntry as broken:
        return Findings([], broken.entry, next_after)
    named = {each.name: each for each in entries if low < each.name <= high}
    own = writer.generation, writer.leader_epoch
    orphans = [
        name
        for name, parsed in listed.items()
        if name not in named and (parsed.generation, parsed.leader_epoch) <= own
    ]
    missing = next((entry for name, entry in named.items() if name not in listed), None)
    return Findings(orphans, missing, next_after)


def _entries(chain: Chain, load: LoadPage, low: str, high: str) -> Iterator[Entry]:
    for entry in chain:
        if f"{entry.first:020d}" <= high and low < f"{entry.end:020d}":
            yield entry
            if isinstance(entry, Page):
                try:
                    held = load(entry)
                except (NoSuchObject, DamagedObject) as error:
                    raise BrokenEntry(entry, error) from None
                yield from _entries(held, load, low, high)
