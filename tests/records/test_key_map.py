import subprocess
from random import Random

import pytest

from millweir.native.keymap import KeyMap
from millweir.native.sieve import map_keys
from millweir.records.build import Record, build_batch
from millweir.records.compact import Filter, LatestOffsets, runs
from millweir.records.errors import CorruptBatch
from millweir.records.validate import stamp
from tests.support.programs import require
from tests.support.samples import NOW, records_in

NO_RANGES = memoryview(b"").cast("q")


def keyed(keys, offset=0, codec=0):
    batch = build_batch([Record(key, b"v") for key in keys], timestamp=NOW, codec=codec)
    stamp(batch, offset, 0)
    return batch


@pytest.mark.parametrize("size", [0, 1, 7, 8, 9, 300])
def test_the_hash_is_siphash_1_3(size):
    random = Random(size)
    secret, key = random.randbytes(16), random.randbytes(size)
    options = [f"hexkey:{secret.hex()}", "c-rounds:1", "d-rounds:3"]
    command = [require("openssl"), "mac", *(x for o in options for x in ("-macopt", o)), "SIPHASH"]
    expected = bytes.fromhex(subprocess.check_output(command, input=key).decode())
    table = bytearray(32)
    halves = (int.from_bytes(secret[at : at + 8], "little") for at in (0, 8))
    map_keys(keyed([key]), KeyMap(memoryview(table).cast("Q"), 0, *halves), NO_RANGES, 0)
    assert expected[:8] + b"\x01\0\0\0" + expected[12:] in (table[:16], table[16:])


@pytest.mark.parametrize("codec", range(5))
def test_the_table_grows_and_only_each_keys_last_record_stays(codec):
    random = Random(codec)
    keys = [b"%d" % random.randrange(2500) for _ in range(4000)]
    data = b"".join(keyed(keys[at : at + 500], at, codec) for at in range(0, 4000, 500))
    latest = LatestOffsets(0, 5 * 16 * 1024, random.getrandbits(128), [])
    first_size = latest.keys.slots
    assert {latest.add(run) for run in runs(data)} == {None}
    assert latest.keys.slots > first_size
    sieve, kept = Filter(latest, [], [], 0), b""
    for run in runs(data):
        kept += sieve.apply(run, 3999) or run.data
    assert next(runs(kept)).compressed == bool(codec)
    last = {key: offset for offset, key in enumerate(keys)}
    assert [each.offset for each in records_in(kept)] == sorted(last.values())


def test_a_full_table_names_the_first_new_key_and_still_takes_known_ones():
    latest = LatestOffsets(0, 1024, 1, [])
    room = latest.keys.slots * 3 // 4
    (run,) = runs(keyed([b"%d" % n for n in (*range(room), 0, room)]))
    assert latest.add(run) == room + 1
    assert latest.keys.slots * 16 <= 1024


def test_an_offset_too_far_for_the_table_ends_the_pass():
    latest = LatestOffsets(10, 1024, 1, [])
    (run,) = runs(keyed([b"a", b"a", b"a"], 10 + 2**32 - 2))
    assert latest.add(run) == 10 + 2**32 - 1


def test_a_damaged_batch_is_never_given_a_fresh_checksum():
    batch = keyed([b"a", b"a"], 7)
    batch[-2] ^= 1
    with pytest.raises(CorruptBatch, match="offset 7"):
        list(runs(batch))
