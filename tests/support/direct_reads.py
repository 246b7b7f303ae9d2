"""A partition of a real cluster, read through its brokers and straight from its bucket."""

from millweir.client.cluster import EARLIEST_LOCAL, Cluster
from millweir.client.ranges.fetching import FetchSettings, fetch
from millweir.client.ranges.history import History
from millweir.client.ranges.offsets import Range, TopicIdPartition
from millweir.history.chain import pieces
from millweir.history.folder import Folder
from millweir.http.vitals import node_reports
from millweir.server.node.monitoring.reports import ReadNode
from tests.support.waiting import wait_until
from tests.support.wire import WireTopic

SETTINGS = {
    "remote.storage.max.lag.ms": 300,
    "remote.storage.piece.bytes": 1000,
    "log.retention.check.interval.ms": 100,
    "log.cleaner.backoff.ms": 100,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
}
TIERED = {"remote.storage.enable": "true", "local.retention.ms": "1", "retention.ms": "-1"}


class Shelf:
    """One partition, and its two ways of being read."""

    def __init__(self, broker, url, name="t", config=TIERED, *, exists=False):
        self.broker, self.url, self.name = broker, url, name
        self.topic = WireTopic(broker.bootstrap_servers, name, 1, config, exists=exists)
        self.cluster = Cluster(broker.bootstrap_servers)
        self.partition = TopicIdPartition(name, 0, self.topic.id)
        self.history = History.at(url, "the URL")
        self.folder = Folder(self.history.bucket, self.topic.id, 0)

    def close(self):
        self.topic.close()
        self.cluster.close()

    def fill(self, batches, size=300):
        for number in range(batches):
            self.topic.append(b"%d" % number + b" " * size)
        self.await_upload()

    def await_upload(self):
        end = self.topic.end()
        wait_until(lambda: (it := self.folder.manifest()) and it.manifest.end == end, "the upload")

    def await_local_start(self, offset):
        place = self.name, 0
        wait_until(
            lambda: self.cluster.list_offsets({place: EARLIEST_LOCAL})[place] >= offset, "tiering"
        )

    def pieces(self):
        return list(pieces(self.folder.manifest().manifest.chain, self.folder.page))

    def reading(self, start=0, end=None, *, direct=True, from_earliest=False, **settings):
        wanted = Range(
            self.partition, start, self.topic.end() if end is None else end, from_earliest
        )
        fetching = FetchSettings(include_headers=True, history=direct and self.history, **settings)
        for records in fetch(self.cluster, wanted, fetching):
            yield from records.to_pylist()

    def rows(self, *bounds, **settings):
        """Those that both ways give, and the bytes that the direct one costs the brokers."""
        before = self.bytes_out()
        direct = list(self.reading(*bounds, **settings))
        cost = self.bytes_out() - before
        assert direct == list(self.reading(*bounds, direct=False, **settings))
        return direct, cost

    def bytes_out(self):
        reports = node_reports(self.cluster, ReadNode()).values()
        return sum(each.topics[self.name].traffic.bytes_out for each in reports)
