"""ACLs under `authorizer.class.name` alone, where every caller is ANONYMOUS."""

import http.client
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from confluent_kafka import Producer
from msgspec.structs import astuple

import millweir
from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.act_as import ActAsRequest
from millweir.protocol.messages.create_acls import AclCreation, CreateAclsRequest
from millweir.protocol.messages.describe_acls import DescribeAclsRequest
from tests.support.security import AUTHORIZER, Secured, acl, assert_no_traceback, connect
from tests.support.waiting import wait_until

pytestmark = pytest.mark.millweir_only

LENIENT = {"authorizer.class.name": AUTHORIZER, "allow.everyone.if.no.acl.found": True}


def produce(broker, topic):
    errors = []
    producer = Producer(broker.client_settings | {"log_level": 0})
    producer.produce(topic, b"x" * 100_000, on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(60) == 0
    return errors[0].code() if errors[0] else ErrorCode.NONE


def test_clients_are_denied_while_the_nodes_replicate_and_fail_over():
    with millweir.Broker(3, settings=LENIENT) as broker:
        assert not [node for node in broker.nodes if "denied" in node.log_file.read_text()]
        cluster = Secured(broker.client_settings)
        broker.create_topic("orders")
        cluster.grant(acl("ANONYMOUS", "all", "cluster", host="127.0.0.1"))
        cluster.grant(only_writing := acl("*", "write", "topic", "orders"))
        [first] = [n for n in broker.nodes if "is the controller" in n.log_file.read_text()][:1]
        first.kill()
        assert produce(broker, "orders") == ErrorCode.NONE
        first.restart()

        cluster.grant(denial := acl("ANONYMOUS", "write", "topic", "orders", deny=True))
        assert produce(broker, "orders") == ErrorCode.TOPIC_AUTHORIZATION_FAILED
        cluster.revoke(denial)
        cluster.revoke(only_writing)
        wait_until(lambda: broker.records("orders"), "the record that was allowed")
        assert_no_traceback(broker)


def metrics_status(broker, source):
    console = urlsplit(broker.console_url)
    visit = http.client.HTTPConnection(console.hostname, console.port, 60, (source, 0))
    with closing(visit):
        visit.request("GET", "/metrics")
        return visit.getresponse().status


def test_the_console_holds_a_visitor_to_the_acls_for_its_own_address():
    with millweir.Broker(settings=LENIENT) as broker:
        Secured(broker.client_settings).grant(acl("ANONYMOUS", "all", "cluster", host="127.0.0.1"))
        assert [metrics_status(broker, each) for each in ("127.0.0.1", "127.0.0.2")] == [200, 403]


def test_nobody_takes_a_name_and_a_super_user_undoes_a_lock_out(tmp_path):
    lock_out = acl("someone", "all", "cluster")
    settings = LENIENT | {"super.users": "User:root"}
    with (
        millweir.Broker(settings=settings, data_dir=tmp_path) as broker,
        connect(broker.client_settings) as node,
    ):
        denied = ErrorCode.CLUSTER_AUTHORIZATION_FAILED
        assert node.call(ActAsRequest("root", "127.0.0.1", None)).error_code == denied
        node.call(CreateAclsRequest([AclCreation(*astuple(lock_out))]))
        assert node.call(DescribeAclsRequest()).error_code == denied
        assert node.call(ActAsRequest("ANONYMOUS", "127.0.0.2", None)).error_code == denied
    settings = LENIENT | {"super.users": "User:ANONYMOUS"}
    with millweir.Broker(settings=settings, data_dir=tmp_path) as broker:
        Secured(broker.client_settings).revoke(lock_out)
