"""The topics that millweir makes for itself keep what their job needs."""

import pytest

from millweir.client.admin import topics
from millweir.client.admin.configs import read_configs
from millweir.client.admin.own_topics import Keep, ensure_topic
from millweir.client.cluster import Cluster
from millweir.protocol.configs import Resource

COMPACT = {"cleanup.policy": "compact"}
UNLIMITED = {"retention.ms": "-1", "retention.bytes": "-1"}
EVERYTHING = {"cleanup.policy": "delete"} | UNLIMITED


@pytest.fixture
def cluster(bootstrap):
    with Cluster(bootstrap) as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("keep", "settings"),
    [(Keep.LATEST, COMPACT), (Keep.ALL, EVERYTHING), (Keep.UNTIL_TOLD, EVERYTHING)],
)
def test_a_new_topic_gets_the_settings_of_its_job(cluster, unique_name, keep, settings):
    extra = {"segment.bytes": "2000000"}
    assert ensure_topic(cluster, unique_name, keep, partitions=2, configs=extra)
    assert read_configs(cluster, Resource.TOPIC, unique_name) == settings | extra
    assert len(topics.find(cluster, unique_name).partitions) == 2


@pytest.mark.parametrize(
    ("keep", "before", "after"),
    [
        (Keep.LATEST, {}, COMPACT),
        (Keep.LATEST, {"cleanup.policy": "compact,delete"}, COMPACT),
        (Keep.LATEST, {"retention.ms": "-1"}, UNLIMITED),
        (Keep.ALL, COMPACT | {"retention.ms": "5000"}, EVERYTHING),
        (Keep.UNTIL_TOLD, {}, EVERYTHING),
        (Keep.UNTIL_TOLD, {"retention.ms": "5000"}, EVERYTHING | {"retention.ms": "5000"}),
    ],
)
def test_an_existing_topic_is_corrected_but_a_safe_choice_stands(
    cluster, unique_name, keep, before, after
):
    chosen = {"segment.bytes": "3000000"}
    topics.create(cluster, unique_name, 1, -1, before | chosen)
    assert not ensure_topic(cluster, unique_name, keep, configs={"segment.bytes": "2000000"})
    assert read_configs(cluster, Resource.TOPIC, unique_name) == after | chosen
