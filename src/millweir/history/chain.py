"""A chain: a partition's pieces in order, of which the older ones are sealed into pages.

A page is an object with `PAGE_ENTRIES` pieces, or as many pages. So a manifest grows with the
logarithm of the history, and a search reads one page of each level.

Invariants:
- Each entry begins where the one before it ends.
- A page never changes, and so holds only pieces that no later abort can touch.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import groupby
from typing import TypeAlias

import msgspec

from millweir.buckets.bucket import Data
from millweir.history.framing import DamagedObject, frame, unframe
from millweir.history.names import PAGE, Writer
from millweir.history.piece import Abort, Piece

VERSION = 1
PAGE_ENTRIES = 32
UNSEALED_PIECES = 12
"""The newest stay out of pages, so that small ones can still be merged."""
ANY_TIME = -(2**63)
_KIND = b"MWPG"


class Page(msgspec.Struct, frozen=True, array_like=True, gc=False, tag=1):
    """What a manifest or a higher page says of a page. Its figures cover all its pieces."""

    name: str
    first: int
    end: int
    size: int
    max_timestamp: int
    appended_ms: int
    level: int
    """1 if it holds pieces."""


Entry: TypeAlias = Piece | Page
Chain: TypeAlias = tuple[Entry, ...]
LoadPage: TypeAlias = Callable[[Page], Chain]


class _Contents(msgspec.Struct, array_like=True):
    name: str
    chain: Chain


def decode_page(data: Data, page: Page) -> Chain:
    contents = unframe(_KIND, VERSION, _Contents, data, page.name)
    if contents.name != page.name:
        raise DamagedObject(page.name, f"it holds {contents.name}")
    return contents.chain


def search(
    chain: Chain, offset: int, timestamp: int = ANY_TIME
) -> Generator[Page, Chain, Piece | None]:
    """The first piece that ends after `offset` and has a timestamp of at least that one.

    For a caller that can't block: this yields each page that it needs, and is sent its entries.
    """
    for entry in chain:
        if entry.end > offset and entry.max_timestamp >= timestamp:
            if isinstance(entry, Piece):
                return entry
            if found := (yield from search((yield entry), offset, timestamp)):
                return found
    return None


def pieces(
    chain: Chain, load: LoadPage, offset: int = 0, timestamp: int = ANY_TIME
) -> Iterator[Piece]:
    """What `search` finds, and all later pieces that it would accept. Pages load as they come."""
    for entry in chain:
        if entry.end > offset and entry.max_timestamp >= timestamp:
            if isinstance(entry, Piece):
                yield entry
            else:
                yield from pieces(load(entry), load, offset, timestamp)


def opened_at(chain: Chain, load: LoadPage, offset: int) -> Chain:
    """The same pieces, with the one that holds `offset` taken out of its pages."""
    for number, entry in enumerate(chain):
        if isinstance(entry, Page) and entry.first <= offset < entry.end:
            return (*chain[:number], *opened_at(load(entry), load, offset), *chain[number + 1 :])
    return chain


def extended(chain: Chain, piece: Piece, aborts: Sequence[Abort]) -> Chain:
    """With one more piece. The earlier ones learn of its `aborts` that touch them."""
    assert not chain or chain[-1].end == piece.first, "a gap in the chain"
    early = [each for each in aborts if each.first < piece.first]
    return (*(with_aborts(entry, early) for entry in chain), piece)


def with_aborts(entry: Entry, aborts: Sequence[Abort]) -> Entry:
    late = [each for each in aborts if each.first < entry.end <= each.marker]
    if not late or isinstance(entry, Page):
        return entry
    return msgspec.structs.replace(entry, late_aborts=tuple(sorted({*entry.late_aborts, *late})))


def sealed(chain: Chain, stable_end: int, writer: Writer) -> tuple[Chain, dict[str, bytes]]:
    """With the pages that are due, and those by name, to be stored before the chain is."""
    pages: dict[str, bytes] = {}
    while (at := _due_page(chain, stable_end)) is not None:
        held = chain[at : at + PAGE_ENTRIES]
        page = Page(
            writer.name(held[0].first, PAGE),
            held[0].first,
            held[-1].end,
            sum(each.size for each in held),
            max(each.max_timestamp for each in held),
            max(each.appended_ms for each in held),
            _level(held[0]) + 1,
        )
        pages[page.name] = frame(_KIND, VERSION, _Contents(page.name, held))
        chain = (*chain[:at], page, *chain[at + PAGE_ENTRIES :])
    return chain, pages


def _due_page(chain: Chain, stable_end: int) -> int | None:
    start, level_before = 0, -1
    for level, run in groupby(chain, _level):
        stop = start + len(list(run))
        # Retention takes the oldest entries one by one, and would at once open a page of them.
        at = start if level_before > level else start + PAGE_ENTRIES
        is_long = at + PAGE_ENTRIES + (0 if level else UNSEALED_PIECES) <= stop
        if is_long and chain[at + PAGE_ENTRIES - 1].end <= stable_end:
            return at
        start, level_before = stop, level
    return None


def _level(entry: Entry) -> int:
    return entry.level if isinstance(entry, Page) else 0
