"""The dead-letter topics that clients write to: they keep their letters, and know their sources.

The brokers show such a topic only to a user who may also read every topic among its sources.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from millweir.client.admin import topics
from millweir.client.admin.configs import describe_configs
from millweir.client.admin.own_topics import Keep, ensure_topic
from millweir.client.cluster import Cluster
from millweir.client.errors import Refused, Unreachable, check
from millweir.failure import MillweirError
from millweir.protocol.configs import Resource, split_list
from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages import incremental_alter_configs as alter
from millweir.protocol.messages.describe_configs import (
    DescribeConfigsRequest,
    DescribeConfigsResource,
)
from millweir.protocol.names import DEAD_LETTER_SOURCES, MAX_LETTER_BYTES

_APPEND = 2
_ROOM = {"max.message.bytes": str(MAX_LETTER_BYTES)}


def ensure_letter_topic(
    cluster: Cluster, name: str, sources: Collection[str], configs: Mapping[str, str] | None = None
) -> bool:
    """Create or correct the topic, before letters from `sources` are written to it.

    Returns False if the brokers cannot tie it to its sources, as Apache Kafka's cannot. Its own
    ACLs then decide alone, and it does not get `configs`.
    """
    wanted = {**_ROOM, **(configs or {})}
    if topics.look_up(cluster, name) is None:
        try:
            tied = {**wanted, DEAD_LETTER_SOURCES: ",".join(sources)}
            if ensure_topic(cluster, name, Keep.UNTIL_TOLD, configs=tied):
                return True
        except Refused as refusal:
            if refusal.code != ErrorCode.INVALID_CONFIG:
                raise
            ensure_topic(cluster, name, Keep.UNTIL_TOLD, configs=_ROOM)
            return False
    described = cluster.retry(lambda: describe_configs(cluster, Resource.TOPIC, name))
    if described is None:
        raise MillweirError(
            f"cannot check who may read the dead letters in {name!r}: this user may not read the "
            "topic's settings; allow it DescribeConfigs on the topic"
        )
    listed = next((each for each in described if each.name == DEAD_LETTER_SOURCES), None)
    ensure_topic(cluster, name, Keep.UNTIL_TOLD, configs=wanted if listed else _ROOM)
    if listed and (new := sorted(set(sources) - set(split_list(listed.value or "")))):
        _add_sources(cluster, name, new)
        cluster.retry(lambda: _require_known(cluster, name, new))
    return listed is not None


def _add_sources(cluster: Cluster, name: str, sources: list[str]) -> None:
    edit = alter.AlterableConfig(DEAD_LETTER_SOURCES, _APPEND, ",".join(sources))
    request = alter.IncrementalAlterConfigsRequest(
        [alter.AlterConfigsResource(Resource.TOPIC, name, [edit])]
    )
    [result] = cluster.call_any(request).responses
    if result.error_code == ErrorCode.TOPIC_AUTHORIZATION_FAILED:
        raise MillweirError(
            f"the dead letters in {name!r} would be open to users who may not read {edit.value}; "
            f"allow this user AlterConfigs on {name!r} and Read on its sources, or have an "
            f"administrator add {edit.value} to its setting {DEAD_LETTER_SOURCES}"
        )
    check(result.error_code, f"change the settings of {name!r}", result.error_message)


def _require_known(cluster: Cluster, name: str, sources: list[str]) -> None:
    """A leader that has not heard of a source yet would show its letters."""
    question = DescribeConfigsResource(Resource.TOPIC, name, [DEAD_LETTER_SOURCES])
    for leader in {each.leader_id for each in topics.find(cluster, name).partitions} - {-1}:
        [known] = cluster.call_node(leader, DescribeConfigsRequest([question])).results
        if not any(set(sources) <= set(split_list(each.value or "")) for each in known.configs):
            raise Unreachable(f"node {leader} does not know the sources of {name!r} yet")
