"""Each library's consumers share a topic through the classic group protocol."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import wait_until
from tests.system.kafka_clients.client import group_state, numbered, read, values

ASSIGNORS = {
    "confluent": ["range", "roundrobin", "cooperative-sticky"],
    "kafka_python": ["range", "roundrobin", "sticky", "cooperative-sticky"],
    "aiokafka": ["range", "roundrobin", "sticky"],
    "java": ["range", "roundrobin", "sticky", "cooperative-sticky"],
}


def poll_until(members, condition, what):
    """Polls all at once, as a rebalance needs. `condition` is given what each has read so far."""
    received = [[] for _ in members]

    def holds():
        for records, more in zip(received, pool.map(lambda m: m.poll(), members), strict=True):
            records.extend(more)
        return condition(received)

    with ThreadPoolExecutor(len(members)) as pool:
        return wait_until(holds, what)


def settle(members, partitions):
    """Polls the members until each has its even share, and returns the shares."""

    def shared_out(_):
        shares = sorted(member.assignment() for member in members)
        even = all(len(share) == partitions // len(members) for share in shares)
        whole = sorted(index for share in shares for index in share) == list(range(partitions))
        return even and whole and shares

    return poll_until(members, shared_out, "every member to have its share")


@pytest.mark.parametrize(
    ("client", "assignor"),
    [(name, assignor) for name, assignors in ASSIGNORS.items() for assignor in assignors],
    indirect=["client"],
)
def test_members_share_the_partitions_as_they_come_and_go(client, assignor):
    client.create_topic(4)
    first = client.member({"assignor": assignor})
    settle([first], 4)

    second = client.member({"assignor": assignor})
    shares = settle([first, second], 4)
    if assignor in ("range", "roundrobin"):
        assert shares == {"range": [[0, 1], [2, 3]], "roundrobin": [[0, 2], [1, 3]]}[assignor]
    # An eager member gives up everything, a cooperative one only what moves.
    moved = second.assignment() if assignor == "cooperative-sticky" else [0, 1, 2, 3]
    assert sorted(set(first.revoked())) == moved

    client.produce([record for index in range(4) for record in numbered(5, partition=index)])
    # kafka-python joins once more if a join ends between two polls, so both must go on polling.
    received = poll_until([first, second], lambda got: min(map(len, got)) >= 10 and got, "records")
    for member, records in zip([first, second], received, strict=True):
        assert sorted({record.partition for record in records}) == member.assignment()
    assert group_state(client.bootstrap, client.topic).assignor == assignor

    client.close(second)
    settle([first], 4)


def test_the_next_member_goes_on_from_a_manual_commit(client):
    client.create_topic()
    client.produce(numbered(10))
    first = client.member()
    read(first, 10)
    assert first.committed(0) is None
    first.commit(0, 6)
    client.close(first)
    second = client.member()
    assert values(read(second, 4)) == values(numbered(4, 6))
    assert second.committed(0) == 6


def test_automatic_commits_follow_what_was_read(client):
    client.create_topic()
    client.produce(numbered(10))
    member = client.member({"enable.auto.commit": True, "auto.commit.interval.ms": 100})
    read(member, 10)
    observer = client.consumer()
    wait_until(lambda: not member.poll() and observer.committed(0) == 10, "the automatic commit")


def test_groups_keep_their_own_offsets(client):
    client.create_topic()
    client.produce(numbered(3))
    client.reader().commit(0, 2)
    assert len(read(client.member({"group.id": f"{client.topic}-other"}), 3)) == 3
    assert values(read(client.member(), 1)) == [b"2"]


def test_a_static_member_returns_without_a_rebalance(client):
    client.create_topic(4)
    staying = client.member({"group.instance.id": "staying"})
    settle([staying], 4)
    leaving = client.member({"group.instance.id": "leaving"})
    settle([staying, leaving], 4)
    share, revoked = leaving.assignment(), staying.revoked()

    client.close(leaving)
    assert len(group_state(client.bootstrap, client.topic).shares) == 2
    returned = client.member({"group.instance.id": "leaving"})
    settle([staying, returned], 4)
    assert (returned.assignment(), staying.revoked()) == (share, revoked)


def test_a_member_that_stops_polling_loses_its_partitions(client):
    client.create_topic(2)
    # librdkafka and kafka-python want a session no longer than the poll interval.
    limits = {"confluent": 6000, "kafka_python": 6000}.get(client.name, 2000)
    stalled = client.member({"max.poll.interval.ms": limits, "session.timeout.ms": 6000})
    settle([stalled], 2)
    other = client.member()
    settle([other], 2)
    assert len(group_state(client.bootstrap, client.topic).shares) == 1
