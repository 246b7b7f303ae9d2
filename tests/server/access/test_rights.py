"""What ACLs mean, and what a user sees of a cluster. With --kafka, Kafka is held to the same."""

import pytest

from millweir.client.cluster import GROUP, TRANSACTION
from millweir.client.errors import Unreachable, error_codes
from millweir.protocol.errors import ErrorCode
from millweir.security.acls import Operation
from tests.server.access.needs import MEMBER, m
from tests.support import wire
from tests.support.security import acl, cluster_of, connect
from tests.support.waiting import wait_until

DENIED = ErrorCode.TOPIC_AUTHORIZATION_FAILED


@pytest.fixture
def topics(secured, user, monkeypatch):
    """Two topics with a record in each: one that has the user's name, and one that has not."""
    monkeypatch.setattr(wire, "connect", lambda _: connect(secured.admin))
    made = [wire.WireTopic("", name) for name in (user, f"other-{user}")]
    for topic in made:
        topic.append(b"first")
    yield made
    for topic in made:
        topic.close()


@pytest.fixture
def client(secured, user):
    with secured.connect(user) as connection:
        yield connection


def describe(client, *names, create=False, version=None):
    asked = [m.metadata.MetadataRequestTopic(name=name) for name in names] or None
    response = client.call(m.metadata.MetadataRequest(asked, create, False, True), version)
    return {topic.name: topic for topic in response.topics}


def allowed(client, name):
    bits = describe(client, name)[name].topic_authorized_operations
    return {each.name.lower() for each in Operation if bits > 0 and bits >> each & 1}


def fetched(response):
    found = {topic.topic_id: topic.partitions[0] for topic in response.responses}
    return {id: each.error_code or wire.values_in(each.records) for id, each in found.items()}


def test_deny_beats_allow_and_rights_imply_describing(secured, user, topics, client):
    assert allowed(client, user) == set()
    secured.grant(acl(user, "read", "topic", user), acl(user, "alter_configs", "topic", user))
    assert allowed(client, user) == {"read", "describe", "alter_configs", "describe_configs"}
    everyone = acl("*", "write", "topic", user[:-1], prefix=True)
    secured.grant(everyone)
    secured.grant(acl(user, "read", "topic", "*", deny=True))
    assert allowed(client, user) == {"write", "describe", "alter_configs", "describe_configs"}
    secured.grant(acl(user, "delete", "topic", user, host="192.0.2.1"))
    secured.grant(acl(user, "alter", "topic", user, host="127.0.0.1"))
    secured.grant(acl(user, "create", "topic", f"{user}-longer", prefix=True))
    assert allowed(client, user) & {"delete", "alter", "create"} == {"alter"}
    secured.grant(acl(user, "all", "topic", user[:5], prefix=True, deny=True))
    assert allowed(client, user) == set()
    secured.revoke(everyone)


def test_a_host_may_be_a_range(secured, user, topics, client):
    secured.grant(acl(user, "read", "topic", user, host="127.0.0.0/8"))
    secured.grant(acl(user, "write", "topic", user, host="192.0.2.0/24"))
    assert allowed(client, user) == {"read", "describe"}


def test_listings_hold_only_what_the_user_may_describe(secured, user, topics, client):
    c = m.offset_commit
    offsets = [
        c.OffsetCommitRequestTopic(t.name, t.id, [c.OffsetCommitRequestPartition()]) for t in topics
    ]
    with cluster_of(secured.admin) as admin:
        for topic in topics:
            name = topic.name
            start = m.init_producer_id.InitProducerIdRequest(name, 60_000)
            admin.call_coordinator(GROUP, name, c.OffsetCommitRequest(name, topics=offsets))
            admin.call_coordinator(TRANSACTION, name, start)
    secured.grant(*(acl(user, "describe", k, user) for k in ("topic", "group", "transactional_id")))

    assert list(describe(client)) == [user]
    pages = client.call(m.describe_topic_partitions.DescribeTopicPartitionsRequest([], 1))
    assert ([each.name for each in pages.topics], pages.next_cursor) == ([user], None)
    groups = client.call(m.list_groups.ListGroupsRequest()).groups
    assert [each.group_id for each in groups] == [user]
    states = client.call(m.list_transactions.ListTransactionsRequest()).transaction_states
    assert [each.transactional_id for each in states] == [user]
    f = m.offset_fetch
    everything = f.OffsetFetchRequest(user, None, [f.OffsetFetchRequestGroup(user, topics=None)])
    assert [each.name for each in client.call(everything, 7).topics] == [user]
    assert [each.name for each in client.call(everything, 9).groups[0].topics] == [user]

    secured.grant(acl(user, "describe", "cluster"))
    groups = client.call(m.list_groups.ListGroupsRequest()).groups
    assert {topic.name for topic in topics} <= {each.group_id for each in groups}


@pytest.mark.parametrize("version", [0, 12])
def test_a_hidden_topic_looks_like_a_missing_one(secured, user, topics, client, version):
    secured.grant(acl(user, "describe", "topic", user))
    found = describe(client, topics[1].name, "never-made", create=True, version=version)
    assert {(each.error_code, each.topic_id) for each in found.values()} == {(DENIED, bytes(16))}
    assert len(found) == 2


def test_making_a_topic_by_asking_for_it_takes_create(secured, user, client):
    secured.grant(acl(user, "write", "topic", user))
    assert describe(client, user)[user].error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    assert describe(client, user, create=True)[user].error_code == DENIED
    secured.grant(acl(user, "create", "topic", user))
    wait_until(lambda: describe(client, user, create=True)[user].partitions, "the topic")


def test_one_request_is_served_in_part(secured, user, topics, client):
    secured.grant(acl(user, "all", "topic", user))
    own, other = topics
    request = own.produce_request(wire.batch_of(b"second"))
    request.topic_data += other.produce_request(wire.batch_of(b"second")).topic_data
    codes = {
        t.topic_id: t.partition_responses[0].error_code for t in client.call(request).responses
    }
    assert codes == {own.id: 0, other.id: DENIED}
    assert (own.end(), other.end()) == (2, 1)

    fetch = own.fetch_request({0: 0})
    fetch.topics += other.fetch_request({0: 0}).topics
    assert fetched(client.call(fetch)) == {own.id: [b"first", b"second"], other.id: DENIED}

    d = m.delete_topics
    by_id = d.DeleteTopicsRequest(
        [d.DeleteTopicState(None, each.id) for each in topics], [], 60_000
    )
    results = {each.topic_id: (each.name, each.error_code) for each in client.call(by_id).responses}
    assert results == {own.id: (user, 0), other.id: (None, DENIED)}
    assert other.end() == 1


def test_a_denied_write_without_acknowledgement_ends_the_connection(topics, client):
    client.send(topics[0].produce_request(wire.batch_of(b"second"), acks=0))
    with pytest.raises(Unreachable):
        describe(client)
    assert topics[0].end() == 1


def test_a_transactional_write_takes_the_transactional_id(secured, user, topics, client):
    secured.grant(acl(user, "write", "topic", user))
    assert not any(error_codes(client.call(m.init_producer_id.InitProducerIdRequest(None, 1))))
    batch = wire.batch_of(
        b"x", producer_id=7, producer_epoch=0, base_sequence=0, transactional=True
    )
    request = topics[0].produce_request(batch)
    request.transactional_id = user
    assert set(error_codes(client.call(request))) == {
        ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
    }


@pytest.mark.parametrize("version", [12, 17])
def test_a_reader_cannot_pose_as_a_follower(secured, user, topics, client, version):
    secured.grant(acl(user, "read", "topic", user))
    posing = {"replica_id": 2} if version < 15 else {"replica_state": m.fetch.ReplicaState(2, 1)}
    response = client.call(topics[0].fetch_request({0: 0}, **posing), version)
    assert list(fetched(response).values()) == [DENIED]


def test_a_fetch_session_follows_the_acls_as_they_change(secured, user, topics, client):
    own, right = topics[0], acl(user, "read", "topic", user)
    secured.grant(right)
    opened = client.call(own.fetch_request({0: 1}, session_epoch=0))
    assert opened.session_id

    def go_on(epoch):
        return fetched(
            client.call(own.fetch_request({}, session_id=opened.session_id, session_epoch=epoch))
        )

    secured.revoke(right)
    own.append(b"second")
    assert go_on(1) == {own.id: DENIED}
    secured.grant(right)
    assert go_on(2) == {own.id: [b"second"]}


@pytest.mark.millweir_only
def test_a_worker_that_loses_a_topic_uses_up_no_deliveries(secured, user, topics, client):
    own, right, f = topics[0], acl(user, "read", "topic", user), m.share_fetch
    i = m.incremental_alter_configs
    earliest = [i.AlterableConfig("share.auto.offset.reset", 0, "earliest")]
    secured.call(i.IncrementalAlterConfigsRequest([i.AlterConfigsResource(32, user, earliest)]))
    secured.grant(acl(user, "read", "group", user), right)
    with cluster_of(secured.settings(user)) as cluster:
        join = m.share_group_heartbeat.ShareGroupHeartbeatRequest(user, MEMBER, 0, None, [user])
        assert cluster.call_coordinator(GROUP, user, join).error_code == 0

    def fetch(epoch, wait_ms=60_000):
        named = [] if epoch else [f.FetchTopic(own.id, [f.FetchPartition(0)])]
        limits = {"max_wait_ms": wait_ms, "min_bytes": 1, "max_records": 9, "batch_size": 9}
        return client.call(f.ShareFetchRequest(user, MEMBER, epoch, topics=named, **limits))

    assert fetched(fetch(0)) == {own.id: [b"first"]}
    secured.revoke(right)
    own.append(b"second")
    assert fetched(fetch(1, wait_ms=0)) == {own.id: DENIED}
    secured.grant(right)
    assert fetch(2).error_code == ErrorCode.SHARE_SESSION_NOT_FOUND
    runs = fetch(0).responses[0].partitions[0].acquired_records
    assert [run.delivery_count for run in runs if run.last_offset == 1] == [1]


def test_a_regular_expression_is_assigned_only_the_users_topics(secured, user, topics):
    secured.grant(acl(user, "read", "group", user), acl(user, "read", "topic", user))
    beat = m.consumer_group_heartbeat.ConsumerGroupHeartbeatRequest(
        user, MEMBER, 0, None, None, 60_000, None, f".*{user}", None, []
    )

    def assigned():
        response = cluster.call_coordinator(GROUP, user, beat)
        beat.member_epoch = response.member_epoch
        return response.assignment and [t.topic_id for t in response.assignment.topic_partitions]

    with cluster_of(secured.settings(user)) as cluster:
        assert wait_until(assigned, "an assignment") == [topics[0].id]
    with cluster_of(secured.admin) as admin:  # who would see a topic that is hidden from the member
        asked = m.consumer_group_describe.ConsumerGroupDescribeRequest([user])
        [member] = admin.call_coordinator(GROUP, user, asked).groups[0].members
        assert [t.topic_id for t in member.target_assignment.topic_partitions] == [topics[0].id]


@pytest.mark.millweir_only
def test_a_regular_expression_matches_a_topic_once_it_is_granted(secured, user, topics):
    secured.grant(acl(user, "read", "group", user), acl(user, "read", "topic", user))
    beat = m.consumer_group_heartbeat.ConsumerGroupHeartbeatRequest(
        user, MEMBER, 0, None, None, 60_000, None, f".*{user}", None, []
    )

    def is_assigned(topic):
        response = cluster.call_coordinator(GROUP, user, beat)
        beat.member_epoch = response.member_epoch
        found = response.assignment.topic_partitions if response.assignment else []
        return topic.id in [each.topic_id for each in found]

    with cluster_of(secured.settings(user)) as cluster:
        wait_until(lambda: is_assigned(topics[0]), "the user's own topic")
        secured.grant(acl(user, "read", "topic", f"other-{user}"))
        wait_until(lambda: is_assigned(topics[1]), "the granted topic")


def test_a_quota_follows_the_name_that_signed_in(secured, user, topics, client):
    q = m.alter_client_quotas
    entry = q.RequestEntryData(
        [q.RequestEntityData("user", user)], [q.OpData("producer_byte_rate", 1e4)]
    )
    secured.call(q.AlterClientQuotasRequest([entry]))
    secured.grant(acl(user, "write", "topic", user))
    request = topics[0].produce_request(wire.batch_of(bytes(500_000)))
    assert topics[0].connection.call(request).throttle_time_ms == 0
    assert client.call(request).throttle_time_ms > 10_000


@pytest.mark.parametrize(
    "entry",
    [
        (2, "", 3, "User:a", "*", 3, 3),
        (4, "another-cluster", 3, "User:a", "*", 7, 3),
        (2, "t", 3, "no-type", "*", 3, 3),
        (2, "t", 3, "User:a", "10.0.0.0/33", 3, 2),
    ],
)
def test_an_acl_that_makes_no_sense_is_refused(secured, entry):
    with connect(secured.admin) as admin:
        response = admin.call(m.create_acls.CreateAclsRequest([m.create_acls.AclCreation(*entry)]))
    assert list(error_codes(response)) == [ErrorCode.INVALID_REQUEST]


@pytest.mark.parametrize(
    ("name", "mechanism", "iterations", "code"),
    [
        ("", 1, 4096, ErrorCode.UNACCEPTABLE_CREDENTIAL),
        ("weak", 1, 4095, ErrorCode.UNACCEPTABLE_CREDENTIAL),
        ("slow", 2, 16385, ErrorCode.UNACCEPTABLE_CREDENTIAL),
        ("odd", 0, 4096, ErrorCode.UNSUPPORTED_SASL_MECHANISM),
        pytest.param(
            "admin", 1, 4096, ErrorCode.UNACCEPTABLE_CREDENTIAL, marks=pytest.mark.millweir_only
        ),
    ],
)
def test_a_credential_that_makes_no_sense_is_refused(secured, name, mechanism, iterations, code):
    u = m.alter_user_scram_credentials
    new = u.ScramCredentialUpsertion(name, mechanism, iterations, b"salt", bytes(32))
    with connect(secured.admin) as admin:
        assert list(error_codes(admin.call(u.AlterUserScramCredentialsRequest([], [new])))) == [
            code
        ]
