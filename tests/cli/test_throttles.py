"""`millweir cluster` lifts the replication throttles that it set, and leaves those of others."""

import pytest

from millweir import Broker
from millweir.cli.cluster.survey import read_image
from millweir.cli.cluster.throttles import set_throttle
from millweir.client.admin.configs import alter_configs
from millweir.client.cluster import Cluster
from millweir.protocol.configs import Resource
from millweir.server.controller.balance import Load
from tests.support.programs import millweir

pytestmark = pytest.mark.millweir_only

LISTS = [f"{side}.replication.throttled.replicas" for side in ("leader", "follower")]
RATES = [f"{side}.replication.throttled.rate" for side in ("leader", "follower")]


@pytest.fixture(scope="module")
def broker():
    with Broker(2) as started:
        started.create_topic("bystander", 1, 1, config={LISTS[0]: "0:1"})
        yield started


@pytest.fixture
def cluster(broker):
    with Cluster(broker.bootstrap_servers) as connected:
        alter_configs(connected, Resource.BROKER, "1", {RATES[0]: "7000000"}, [])
        yield connected


def run(broker, *arguments):
    millweir("cluster", *arguments, "-b", broker.bootstrap_servers)


def settings(cluster):
    image = read_image(cluster)
    return {name: topic.configs for name, topic in image.topics.items()} | image.broker_configs


@pytest.mark.parametrize("flag", ["--wait", "--cancel"])
def test_following_moves_leaves_a_throttle_that_someone_else_set(broker, cluster, flag):
    before = settings(cluster)
    run(broker, "moves", flag)
    assert settings(cluster) == before


@pytest.mark.parametrize("theirs", [None, "0:1,0:2", "*"])
def test_a_moves_throttle_is_lifted_and_what_it_replaced_is_put_back(
    broker, cluster, unique_name, theirs
):
    broker.create_topic(unique_name, 1, 1, config=dict.fromkeys(LISTS, theirs) if theirs else {})
    before = settings(cluster)
    options = ("--topic", unique_name, "--replication-factor", 2, "--sample-seconds", 0)
    run(broker, "rebalance", *options, "--throttle", "20MB", "--no-wait")
    during = settings(cluster)
    assert during["1"] == during["2"] == dict.fromkeys(RATES, "20000000")
    assert all(during[unique_name][key].startswith("*" if theirs == "*" else "0:") for key in LISTS)

    run(broker, "moves", "--wait")
    assert settings(cluster) == before


def test_a_second_throttle_keeps_the_rates_from_before_the_first(broker, cluster, unique_name):
    broker.create_topic(unique_name, 1, 1)
    before, move = settings(cluster), Load(unique_name, 0, (1,))
    move.target = [2]
    for rate in (1000, 2000):
        assert set_throttle(cluster, read_image(cluster), [move], rate) == []
    run(broker, "moves", "--wait")
    assert settings(cluster) == before


def test_a_list_too_long_to_spell_out_is_named_as_one_that_stays(broker, cluster, unique_name):
    broker.create_topic(unique_name, 1, 1)
    before, moves = settings(cluster), [Load(unique_name, index, (1,)) for index in range(6000)]
    for move in moves:
        move.target = [2]
    lasting = set_throttle(cluster, read_image(cluster), moves, 1000)
    assert lasting == [f"{key}=* on the topic {unique_name}" for key in LISTS]
    run(broker, "moves", "--wait")
    assert settings(cluster) == before | {unique_name: dict.fromkeys(LISTS, "*")}
