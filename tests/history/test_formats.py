"""The objects of a history: each has a version and a checksum, and a chain stays small."""

from random import Random

import pytest
from msgspec.structs import replace

from millweir.buckets.directory import DirectoryBucket
from millweir.history import chain, manifest, owner, piece
from millweir.history.chain import Page, decode_page, extended, pieces, sealed, search
from millweir.history.folder import Folder
from millweir.history.framing import DamagedObject, NewerFormat
from millweir.history.manifest import Manifest, decode_manifest, encode_manifest
from millweir.history.names import PIECE, Writer, parse_name
from millweir.history.owner import Owner, decode_owner, encode_owner
from millweir.history.piece import Block, Piece, PieceIndex, decode_index, encode_index

TOPIC_ID = bytes(range(16))
WRITER = Writer(2, 7, Random(0))
EMPTY = Manifest("orders", TOPIC_ID, 3, 2, 7)


def piece_at(number, timestamp=0):
    first, end = 10 * number, 10 * number + 10
    return Piece(WRITER.name(first, PIECE), first, end, 100, timestamp, 0, 0, 50, end)


class History:
    def __init__(self, count):
        self.chain, self.pages, self.loads, random = (), {}, 0, Random(1)
        self.pieces = [piece_at(n, n + random.randrange(50)) for n in range(count)]
        for each in self.pieces:
            self.chain, pages = sealed(extended(self.chain, each, ()), each.end, WRITER)
            self.pages |= pages

    def load(self, page):
        self.loads += 1
        return decode_page(self.pages[page.name], page)

    def search(self, *wanted):
        searching = search(self.chain, *wanted)
        try:
            page = next(searching)
            while True:
                page = searching.send(self.load(page))
        except StopIteration as end:
            return end.value


def an_owner():
    return encode_owner(Owner("cluster", 1, "token")), decode_owner


def a_manifest():
    data = encode_manifest(replace(EMPTY, chain=(piece_at(0),)))
    return data, lambda data: decode_manifest(data, TOPIC_ID, 3)


def a_page():
    history = History(80)
    [page] = (each for each in history.chain if isinstance(each, Page))
    return history.pages[page.name], lambda data: decode_page(data, page)


def an_index():
    entry = piece_at(0)
    index = PieceIndex(entry.name, (Block(0, 10, 0, 100, 5, 99),), (), b"state")
    return encode_index(index), lambda data: decode_index(data, entry)


KINDS = [(owner, an_owner), (manifest, a_manifest), (chain, a_page), (piece, an_index)]


@pytest.mark.parametrize(("module", "make"), KINDS)
def test_a_newer_format_is_refused_with_the_advice_to_upgrade(monkeypatch, module, make):
    with monkeypatch.context() as newer:
        newer.setattr(module, "VERSION", module.VERSION + 1)
        data, decode = make()
    with pytest.raises(NewerFormat, match="upgrade"):
        decode(data)


@pytest.mark.parametrize(("module", "make"), KINDS)
def test_no_flipped_bit_and_no_cut_goes_unnoticed(module, make):
    data, decode = make()
    decode(data)
    for at in range(len(data.rstrip())):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 2]) + data[at + 1 :]):
            with pytest.raises((DamagedObject, NewerFormat)):
                decode(damaged)


def test_one_partitions_manifest_does_not_pass_for_anothers(tmp_path):
    bucket = DirectoryBucket(tmp_path)
    other = Folder(bucket, TOPIC_ID, 4)
    bucket.put(other.key("manifest"), encode_manifest(EMPTY))
    with pytest.raises(DamagedObject, match="orders-3"):
        other.manifest()


def test_a_long_history_has_a_small_manifest_and_a_search_reads_one_page_of_each_level():
    history = History(4000)
    assert len(encode_manifest(replace(EMPTY, chain=history.chain))) < 12_000
    assert max(each.level for each in history.chain if isinstance(each, Page)) == 2
    assert list(pieces(history.chain, history.load)) == history.pieces
    for number in range(0, 4000, 97):
        history.loads = 0
        assert history.search(10 * number + 3) == history.pieces[number]
        assert history.loads <= 2
    assert history.search(40_000) is None


def test_a_search_by_time_finds_the_first_piece_though_timestamps_are_out_of_order():
    history, random = History(300), Random(2)
    for _ in range(300):
        offset, timestamp = random.randrange(3000), random.randrange(360)
        fitting = (p for p in history.pieces if p.end > offset and p.max_timestamp >= timestamp)
        assert history.search(offset, timestamp) == next(fitting, None)


def test_only_our_own_names_are_recognised():
    name = WRITER.name(42, PIECE)
    assert parse_name(name) == parse_name(f".{name}.0123456789ab.tmp") == (42, 2, 7)
    for foreign in ("manifest", f"{name}.bak", f"copy/{name}", f"{name}\n", name[1:]):
        assert parse_name(foreign) is None
