"""No share request holds the serving thread for long, however much state it touches."""

import pytest

from millweir.protocol.messages import share_fetch
from millweir.protocol.messages.find_coordinator import FindCoordinatorRequest
from millweir.protocol.messages.share_group_describe import ShareGroupDescribeRequest
from millweir.protocol.messages.share_group_heartbeat import ShareGroupHeartbeatRequest
from tests.support.holds import MAX_HOLD_MS, timed_node


@pytest.fixture
def node():
    with timed_node() as timed:
        timed.call(FindCoordinatorRequest(coordinator_keys=["g"]), 4)
        yield timed


def join(node, member_id, topics):
    request = ShareGroupHeartbeatRequest("g", member_id, 0, None, topics)
    assert any(node.call(request, 1).error_code == 0 for _ in range(1000))


def test_a_first_fetch_opens_many_partitions_in_steps(node):
    topic_id = node.create("wide", 1500)
    join(node, "m", ["wide"])
    topics = [share_fetch.FetchTopic(topic_id, [*map(share_fetch.FetchPartition, range(1500))])]
    request = share_fetch.ShareFetchRequest("g", "m", 0, max_records=1, batch_size=1, topics=topics)
    response, held_ms = node.hold_of(request, 2)
    assert [each.error_code for each in response.responses[0].partitions] == [0] * 1500
    assert held_ms < MAX_HOLD_MS


def test_a_full_group_on_many_topics_is_described_in_steps(node):
    names = [f"t{number}" for number in range(100)]
    for name in names:
        node.create(name)
    for number in range(200):
        join(node, f"m{number}", names)
    response, held_ms = node.hold_of(ShareGroupDescribeRequest(["g"]), 1)
    members = response.groups[0].members
    assert [len(each.assignment.topic_partitions) for each in members] == [100] * 200
    assert held_ms < MAX_HOLD_MS
