import socket
import struct

import pytest

from millweir.client.cluster import parse_bootstrap
from millweir.client.errors import Unreachable
from millweir.protocol import framing
from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.api_versions import ApiVersionsRequest, ApiVersionsResponse
from millweir.protocol.messages.fetch import FetchRequest
from millweir.protocol.messages.find_coordinator import FindCoordinatorRequest
from millweir.protocol.messages.heartbeat import HeartbeatRequest
from millweir.protocol.messages.join_group import JoinGroupRequest
from millweir.protocol.messages.leave_group import LeaveGroupRequest
from millweir.protocol.messages.list_offsets import ListOffsetsRequest
from millweir.protocol.messages.metadata import MetadataRequest, MetadataRequestTopic
from millweir.protocol.messages.offset_commit import OffsetCommitRequest
from millweir.protocol.messages.offset_fetch import OffsetFetchRequest
from millweir.protocol.messages.produce import ProduceRequest
from millweir.protocol.messages.sync_group import SyncGroupRequest
from tests.support.wire import batch_of, connect, values_in


def advertised(connection, cls):
    low, high = connection.versions[cls.API_KEY]
    return range(low, min(high, cls.MAX_VERSION) + 1)


def test_an_unknown_version_of_api_versions_gets_our_range_on_an_open_connection(bootstrap):
    with socket.create_connection(parse_bootstrap(bootstrap)[0], 60) as raw:
        replies = raw.makefile("rb")
        request = struct.pack(">hhih", 18, 99, 7, 0) + b"\x00 from the future"
        raw.sendall(len(request).to_bytes(4) + request)
        frame = replies.read(int.from_bytes(replies.read(4)))
        refusal = framing.decode_body(ApiVersionsResponse, 0, frame[4:])
        assert frame == (7).to_bytes(4) + framing.encode_body(refusal, 0)
        assert refusal.error_code == ErrorCode.UNSUPPORTED_VERSION
        [own] = [api for api in refusal.api_keys if api.api_key == 18]

        again = ApiVersionsRequest("test", "1")
        raw.sendall(b"".join(framing.encode_request(again, own.max_version, 8, "")))
        frame = replies.read(int.from_bytes(replies.read(4)))
        number, response = framing.decode_response(ApiVersionsRequest, own.max_version, frame)
        assert (number, response.error_code) == (8, 0)
        assert own in response.api_keys


def test_every_version_of_api_versions_lists_the_same_apis_and_none_that_is_private(bootstrap):
    with connect(bootstrap) as connection:
        for version in advertised(connection, ApiVersionsRequest):
            response = connection.call(ApiVersionsRequest("test", "1"), version)
            listed = {api.api_key: (api.min_version, api.max_version) for api in response.api_keys}
            assert listed == connection.versions
        assert max(connection.versions) < 10000


@pytest.mark.parametrize(
    ("cls", "version"),
    [
        (ProduceRequest, 0),
        (FindCoordinatorRequest, 0),
        (JoinGroupRequest, 0),
        (SyncGroupRequest, 0),
        (HeartbeatRequest, 0),
        (LeaveGroupRequest, 0),
        (OffsetCommitRequest, 2),
        (OffsetFetchRequest, 1),
    ],
)
def test_the_versions_that_an_old_librdkafka_looks_for_are_advertised(bootstrap, cls, version):
    with connect(bootstrap) as connection:
        assert version in advertised(connection, cls)


@pytest.mark.parametrize("version", [0, 1, 2])
def test_produce_before_version_3_closes_the_connection_and_writes_nothing(topic, version):
    with connect(topic.bootstrap) as old, pytest.raises(Unreachable, match=r"closed|reset"):
        old.call(topic.produce_request(batch_of(b"old")), version)
    assert topic.end() == 0


def test_every_version_of_fetch_reads_what_every_version_of_produce_wrote(topic):
    written = []
    for version in advertised(topic.connection, ProduceRequest)[3:]:
        result = topic.produce(batch_of(b"v%d" % version), version=version)
        assert (result.error_code, result.base_offset) == (0, len(written))
        written.append(b"v%d" % version)
    for version in advertised(topic.connection, FetchRequest):
        fetched = topic.fetch(version=version)
        assert values_in(fetched.records) == written
        assert fetched.high_watermark == fetched.last_stable_offset == len(written)
    for version in advertised(topic.connection, ListOffsetsRequest):
        assert topic.list_offset(-1, version=version).offset == len(written)


def test_every_version_of_metadata_leads_to_the_partition(topic):
    for version in advertised(topic.connection, MetadataRequest):
        request = MetadataRequest([MetadataRequestTopic(name=topic.name)])
        response = topic.connection.call(request, version)
        [broker], [described] = response.brokers, response.topics
        assert (broker.host, broker.port) == parse_bootstrap(topic.bootstrap)[0]
        assert described.partitions[0].leader_id == broker.node_id


def test_an_empty_list_of_topics_means_all_only_in_version_0(topic):
    def names(topics, version):
        response = topic.connection.call(MetadataRequest(topics), version)
        return [each.name for each in response.topics]

    assert topic.name in names([], 0)
    assert topic.name in names(None, 1)
    assert names([], 1) == []
