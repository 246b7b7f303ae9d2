"""A share group and its workers as raw requests, for tests that must choose every step."""

import uuid

from millweir.client.cluster import GROUP, Cluster
from millweir.protocol.messages import describe_share_group_offsets as offsets
from millweir.protocol.messages import incremental_alter_configs as configs
from millweir.protocol.messages import share_acknowledge, share_fetch
from millweir.protocol.messages.describe_configs import (
    DescribeConfigsRequest,
    DescribeConfigsResource,
)
from millweir.protocol.messages.share_group_heartbeat import ShareGroupHeartbeatRequest
from tests.support.waiting import wait_until
from tests.support.wire import connect, records_in

GAP, ACCEPT, RELEASE, REJECT, RENEW = range(5)
_GROUP_RESOURCE = 32


def configure_group(bootstrap, group_id, settings):
    """Sets a group's settings, and waits until every node knows them."""
    settings = {name: str(value) for name, value in settings.items()}
    entries = [configs.AlterableConfig(name, 0, value) for name, value in settings.items()]
    resource = configs.AlterConfigsResource(_GROUP_RESOURCE, group_id, entries)
    question = DescribeConfigsRequest([DescribeConfigsResource(_GROUP_RESOURCE, group_id, None)])

    def knows(node_id):
        found = cluster.call_node(node_id, question).results[0].configs
        return settings.items() <= {each.name: each.value for each in found}.items()

    with Cluster(bootstrap) as cluster:
        [result] = cluster.call_any(configs.IncrementalAlterConfigsRequest([resource])).responses
        assert result.error_code == 0, result.error_message
        nodes = [broker.node_id for broker in cluster.metadata([]).brokers]
        wait_until(lambda: all(map(knows, nodes)), "the group's settings")


def progress(bootstrap, group_id):
    """The group's start offset and lag, by topic and partition."""
    wanted = offsets.DescribeShareGroupOffsetsRequestGroup(group_id, None)
    with Cluster(bootstrap) as cluster:
        request = offsets.DescribeShareGroupOffsetsRequest([wanted])
        [group] = cluster.call_coordinator(GROUP, group_id, request).groups
    return {
        (topic.topic_name, each.partition_index): (each.start_offset, each.lag)
        for topic in group.topics
        for each in topic.partitions
    }


class WireQueue:
    """A share group on a `WireTopic`, which it reads from the start unless told otherwise."""

    def __init__(self, topic, settings=None, group_id=None):
        self.topic = topic
        self.id = group_id or topic.name
        self._cluster = Cluster(topic.bootstrap)
        self._workers = []
        self.configure({"share.auto.offset.reset": "earliest", **(settings or {})})

    def close(self):
        self._cluster.close()
        for worker in self._workers:
            worker.connection.close()

    def configure(self, settings):
        configure_group(self.topic.bootstrap, self.id, settings)

    def call(self, request):
        return self._cluster.call_coordinator(GROUP, self.id, request)

    def worker(self):
        """A member that has been given a partition."""
        worker = WireWorker(self)
        self._workers.append(worker)
        wait_until(lambda: worker.heartbeat().error_code == 0 and worker.assigned, "partitions")
        return worker

    def progress(self, partition=0):
        return progress(self.topic.bootstrap, self.id).get((self.topic.name, partition))


class WireWorker:
    def __init__(self, queue):
        self.id = str(uuid.uuid4())
        self.epoch = 0
        self.session_epoch = 0
        self.assigned = []
        self.connection = connect(queue.topic.bootstrap)
        self._queue = queue
        self._topic = queue.topic

    def heartbeat(self, epoch=None):
        epoch = self.epoch if epoch is None else epoch
        topics = [self._topic.name] if epoch == 0 else None
        request = ShareGroupHeartbeatRequest(self._queue.id, self.id, epoch, None, topics)
        response = self._queue.call(request)
        if not response.error_code:
            self.epoch = response.member_epoch
        if response.assignment is not None:
            topics = response.assignment.topic_partitions
            self.assigned = sorted(index for topic in topics for index in topic.partitions)
        return response

    def fetch_request(self, most=500, wait_ms=200, partition=0):
        topics = [share_fetch.FetchTopic(self._topic.id, [share_fetch.FetchPartition(partition)])]
        return share_fetch.ShareFetchRequest(
            self._queue.id,
            self.id,
            self._next_session_epoch(),
            max_wait_ms=wait_ms,
            min_bytes=1,
            max_records=most,
            batch_size=most,
            share_acquire_mode=1,
            topics=topics,
        )

    def fetch(self, most=500, **options):
        """What one request locks, as (offset, value, delivery count)."""
        return deliveries_in(self.connection.call(self.fetch_request(most, **options)))

    def take(self, count, **options):
        """Fetches until it holds that many more records."""
        taken = []

        def has_enough():
            taken.extend(self.fetch(count - len(taken), **options))
            return len(taken) >= count

        wait_until(has_enough, f"{count} records")
        return taken

    def acknowledge(self, first, last, *verdicts, partition=0):
        """The error code."""
        batch = share_acknowledge.AcknowledgementBatch(first, last, list(verdicts))
        wanted = share_acknowledge.AcknowledgePartition(partition, [batch])
        topics = [share_acknowledge.AcknowledgeTopic(self._topic.id, [wanted])]
        request = share_acknowledge.ShareAcknowledgeRequest(
            self._queue.id, self.id, self._next_session_epoch(), RENEW in verdicts, topics
        )
        response = self.connection.call(request)
        return response.error_code or response.responses[0].partitions[0].error_code

    def leave(self):
        self.connection.call(share_acknowledge.ShareAcknowledgeRequest(self._queue.id, self.id, -1))
        assert self.heartbeat(-1).error_code == 0

    def _next_session_epoch(self):
        self.session_epoch += 1
        return self.session_epoch - 1


def deliveries_in(response):
    assert response.error_code == 0, response
    return [
        (record.offset, record.value, run.delivery_count)
        for topic in response.responses
        for partition in topic.partitions
        for record in records_in(partition.records or b"")
        for run in partition.acquired_records
        if run.first_offset <= record.offset <= run.last_offset
    ]
