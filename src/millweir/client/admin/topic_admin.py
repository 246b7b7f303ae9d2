"""The admin calls that keep a topic's settings right, apart from the client that makes them.

Our own client makes them for most tools. An app makes them through librdkafka, which can sign in
in more ways.
"""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from millweir.client.admin import topics
from millweir.client.admin.configs import alter_configs, describe_configs, is_own
from millweir.client.cluster import Cluster
from millweir.client.errors import Unreachable, check
from millweir.protocol.configs import Resource, split_list
from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages import incremental_alter_configs as alter
from millweir.protocol.messages.describe_configs import (
    DescribeConfigsRequest,
    DescribeConfigsResource,
)

_APPEND = 2


class TopicConfigs(NamedTuple):
    values: dict[str, str | None]
    own: set[str]
    """Those that were set on the topic itself."""


class TopicAdmin(Protocol):
    """Each call retries for a while, and then raises `Refused` or `Unreachable`."""

    def exists(self, name: str) -> bool: ...

    def create(self, name: str, partitions: int, configs: Mapping[str, str]) -> bool:
        """False if it was there already."""

    def describe(self, name: str) -> TopicConfigs | None:
        """None for a user who may not read them. It waits for a topic that is new."""

    def alter(self, name: str, configs: Mapping[str, str]) -> None: ...

    def append(self, name: str, config: str, items: list[str]) -> None:
        """Add to a setting that is a list. Returns once every partition's leader knows."""


class ClusterTopicAdmin:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def exists(self, name: str) -> bool:
        return topics.look_up(self._cluster, name) is not None

    def create(self, name: str, partitions: int, configs: Mapping[str, str]) -> bool:
        result = topics.create(self._cluster, name, partitions, -1, configs)
        if result.error_code == ErrorCode.TOPIC_ALREADY_EXISTS:
            return False
        check(result.error_code, f"create the topic {name!r}", result.error_message)
        return True

    def describe(self, name: str) -> TopicConfigs | None:
        found = self._cluster.retry(lambda: describe_configs(self._cluster, Resource.TOPIC, name))
        if found is None:
            return None
        values = {each.name: each.value for each in found}
        return TopicConfigs(values, {each.name for each in found if is_own(each)})

    def alter(self, name: str, configs: Mapping[str, str]) -> None:
        alter_configs(self._cluster, Resource.TOPIC, name, configs, [])

    def append(self, name: str, config: str, items: list[str]) -> None:
        edit = alter.AlterableConfig(config, _APPEND, ",".join(items))
        request = alter.IncrementalAlterConfigsRequest(
            [alter.AlterConfigsResource(Resource.TOPIC, name, [edit])]
        )
        [result] = self._cluster.call_any(request).responses
        check(result.error_code, f"change the settings of {name!r}", result.error_message)
        self._cluster.retry(lambda: self._require_known(name, config, items))

    def _require_known(self, name: str, config: str, items: list[str]) -> None:
        request = DescribeConfigsRequest([DescribeConfigsResource(Resource.TOPIC, name, [config])])
        leaders = {each.leader_id for each in topics.find(self._cluster, name).partitions}
        for leader in leaders - {-1}:
            [known] = self._cluster.call_node(leader, request).results
            if not any(set(items) <= set(split_list(each.value or "")) for each in known.configs):
                raise Unreachable(f"node {leader} does not know the {config} of {name!r} yet")


def topic_admin(client: Cluster | TopicAdmin) -> TopicAdmin:
    return ClusterTopicAdmin(client) if isinstance(client, Cluster) else client
