"""The settings of tiered storage that contradict each other, or would have no effect."""

import pytest

from millweir.failure import MillweirError
from millweir.server.metadata.settings import Settings
from millweir.server.metadata.topic_config import check_topic_configs

WITH_BUCKET = Settings({"remote.storage.url": "s3://lake/history"})
TIERED = {"remote.storage.enable": "true"}


def test_tiering_needs_a_bucket():
    check_topic_configs(WITH_BUCKET, TIERED)
    with pytest.raises(MillweirError, match="needs a bucket; start every node with"):
        check_topic_configs(Settings(), TIERED)


@pytest.mark.parametrize("name", ["retention.ms", "retention.bytes"])
def test_the_disk_of_a_tiered_topic_keeps_no_more_than_the_topic_does(name):
    for whole, local in [(10, 10), (10, -2), (-1, -1), (-1, 11)]:
        check_topic_configs(WITH_BUCKET, TIERED | {name: str(whole), f"local.{name}": str(local)})
    for local in ("11", "-1"):
        configs = {name: "10", f"local.{name}": local}
        check_topic_configs(WITH_BUCKET, configs)
        with pytest.raises(MillweirError, match=f"more than {name}, which is 10"):
            check_topic_configs(WITH_BUCKET, TIERED | configs)


def test_a_topic_that_a_restore_needs_can_not_opt_out():
    check_topic_configs(WITH_BUCKET, {"remote.log.copy.disable": "true"}, "orders")
    with pytest.raises(MillweirError, match="a restore needs it"):
        check_topic_configs(WITH_BUCKET, {"remote.log.copy.disable": "true"}, "_schemas")
