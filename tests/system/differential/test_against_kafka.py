"""millweir and Apache Kafka give the same replies to the same requests."""

import uuid
from contextlib import closing
from random import Random

import pytest

import millweir
from millweir.server.metadata.topic_config import TOPIC_SETTINGS
from tests.support.wire import connect
from tests.system.differential.story import all_stories
from tests.system.differential.topic_settings import OWN, VALUES
from tests.system.differential.twins import Twins

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in (1, 2, 3))]


@pytest.fixture(scope="module")
def node():
    with millweir.Broker(settings={"offsets.topic.num.partitions": 4}) as broker:
        yield broker.nodes[0]


@pytest.mark.timeout(400)
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("story", all_stories())
def test_the_replies_agree(node, kafka_peer, story, seed, tmp_path):
    logged = node.log_file.stat().st_size
    with closing(Twins(node.address, kafka_peer, f"d{uuid.uuid4().hex[:6]}-")) as twins:
        all_stories()[story](twins, Random(seed)).tell()
    if twins.reports:
        history = tmp_path / "requests.txt"
        history.write_text("\n".join(twins.history))
        pytest.fail(
            "\n".join([*twins.reports[:3], f"Every request is in {history}"]), pytrace=False
        )
    assert b"Traceback" not in node.log_file.read_bytes()[logged:]


def test_every_advertised_api_has_a_step(node):
    covered = {step.request.API_KEY for story in all_stories().values() for step in story.steps()}
    with connect(node.address) as connection:
        assert set(connection.versions) - covered == set(), "add steps in stories/ for these keys"


def test_every_topic_setting_has_values():
    assert set(TOPIC_SETTINGS) == set(VALUES) | OWN
