"""Kafka's own DumpLogSegments reads and checks the files of a log that has been through it all."""

import re

from millweir.records.build import Record, build_batch
from millweir.server.log import files
from tests.support.compaction import CompactedRig
from tests.support.java import kafka_tool
from tests.support.logs import DIRECTORY, stored_batches


def test_dump_log_segments_finds_every_batch_valid_and_every_index_right(tmp_path):
    rig = CompactedRig(segment_bytes=1500, index_interval_bytes=100)
    for number in range(60):
        if number == 30:
            rig.seal()
            rig.clean()
        records = [Record(b"key-%d" % (number % 20), b"value-%d" % number, (("h", b"x"),))]
        identity = {"producer_id": 5, "producer_epoch": 0, "base_sequence": number}
        options = {"timestamp": rig.clock.wall_ms(), "codec": number % 5, "transactional": True}
        rig.log.append_as_leader(build_batch(records, **identity, **options), 0, from_client=True)
        rig.end_transaction(5, commit=number % 4 > 0)
        rig.world.advance(1)
    rig.seal()
    batches, aborted = stored_batches(rig.log), rig.log.aborted_ranges(0, 120)
    rig.stop("close")
    names = rig.names((files.LOG, files.SNAPSHOT, *files.INDEXES))
    for name in names:
        (tmp_path / name).write_bytes(rig.disk.read_file(f"{DIRECTORY}/{name}"))

    paths = ",".join(str(tmp_path / name) for name in names if (tmp_path / name).stat().st_size)
    done = kafka_tool("DumpLogSegments", "--print-data-log", "--files", paths)
    found = re.findall(r"^baseOffset: (\d+) .* isvalid: (\w+)", done.stdout, re.MULTILINE)
    assert found == [(str(header.base_offset), "true") for header, _ in batches]
    assert "key: key-19 payload: value-59" in done.stdout
    listed = re.findall(r"producerId: 5 firstOffset: (\d+) lastOffset: (\d+)", done.stdout)
    assert listed == [(str(first), str(marker)) for _, first, marker in aborted]
    assert re.search(r"^offset: \d+ position: \d+", done.stdout, re.MULTILINE)
    assert re.search(r"^timestamp: \d+ offset: \d+", done.stdout, re.MULTILINE)
    assert "producerId: 5 producerEpoch: 0 coordinatorEpoch: 0" in done.stdout
    assert not re.search(
        r"Mismatch|out of order|invalid bytes|Exception", done.stdout + done.stderr
    )
