"""Kafka's own tools on a topic whose older records are only in a bucket."""

from contextlib import closing

import millweir
from tests.support.wire import WireTopic, now_ms


def test_get_offsets_shows_what_is_tiered(tool, tmp_path, json_file):
    settings = {
        "remote.storage.url": tmp_path.joinpath("bucket").as_uri(),
        "remote.storage.max.lag.ms": 200,
        "log.retention.check.interval.ms": 100,
    }
    config = {"remote.storage.enable": "true", "local.retention.bytes": 1000, "segment.bytes": 1200}
    with (
        millweir.Broker(settings=settings) as broker,
        closing(WireTopic(broker.bootstrap_servers, "old", config=config)) as topic,
    ):
        began = now_ms() - 1000
        for number in range(10):  # a segment each
            topic.append(bytes(1000), timestamp=began + (99 if number == 5 else number))
        offsets = tool("GetOffsetShell", broker.bootstrap_servers)
        offsets.until("--topic old --time latest-tiered", "old:0:9\n")
        offsets.until("--topic old --time earliest-local", "old:0:9\n")
        file = json_file(
            {"version": 1, "partitions": [{"topic": "old", "partition": 0, "offset": 2}]}
        )
        deleting = tool("DeleteRecordsCommand", broker.bootstrap_servers)
        assert "low_watermark: 2" in deleting(f"--offset-json-file {file}")
        expected = {"earliest": 2, "earliest-pending-upload": 10, "max-timestamp": 5, began + 3: 3}
        for time, offset in expected.items():
            assert offsets(f"--topic old --time {time}") == f"old:0:{offset}\n"
