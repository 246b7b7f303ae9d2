"""Dead-letter topics: made with unlimited retention, and with a list of their source topics.

The brokers show such a topic only to a user who may also read every topic among its sources.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from millweir.client.admin.own_topics import Keep, ensure_topic
from millweir.client.admin.topic_admin import TopicAdmin, topic_admin
from millweir.client.cluster import Cluster
from millweir.client.errors import Refused
from millweir.failure import MillweirError
from millweir.protocol.configs import split_list
from millweir.protocol.errors import ErrorCode
from millweir.protocol.names import DEAD_LETTER_SOURCES, MAX_LETTER_BYTES

_ROOM = {"max.message.bytes": str(MAX_LETTER_BYTES)}


def ensure_letter_topic(
    client: Cluster | TopicAdmin,
    name: str,
    sources: Collection[str],
    configs: Mapping[str, str] | None = None,
) -> bool:
    """Create or correct the topic, before letters from `sources` are written to it.

    Returns False if the brokers cannot tie it to its sources, as Apache Kafka's cannot. Its own
    ACLs then decide alone, and it does not get `configs`.
    """
    wanted = {**_ROOM, **(configs or {})}
    admin = topic_admin(client)
    if not admin.exists(name):
        try:
            tied = {**wanted, DEAD_LETTER_SOURCES: ",".join(sources)}
            if ensure_topic(admin, name, Keep.UNTIL_TOLD, configs=tied):
                return True
        except Refused as refusal:
            if refusal.code != ErrorCode.INVALID_CONFIG:
                raise
            ensure_topic(admin, name, Keep.UNTIL_TOLD, configs=_ROOM)
            return False
    described = admin.describe(name)
    if described is None:
        raise MillweirError(
            f"cannot check who may read the dead letters in {name!r}: this user may not read the "
            "topic's settings; allow it DescribeConfigs on the topic"
        )
    is_tied = DEAD_LETTER_SOURCES in described.values
    ensure_topic(admin, name, Keep.UNTIL_TOLD, configs=wanted if is_tied else _ROOM)
    listed = split_list(described.values.get(DEAD_LETTER_SOURCES) or "")
    if is_tied and (new := sorted(set(sources) - set(listed))):
        _add_sources(admin, name, new)
    return is_tied


def _add_sources(admin: TopicAdmin, name: str, sources: list[str]) -> None:
    try:
        admin.append(name, DEAD_LETTER_SOURCES, sources)
    except Refused as refusal:
        if refusal.code != ErrorCode.TOPIC_AUTHORIZATION_FAILED:
            raise
        new = ",".join(sources)
        raise MillweirError(
            f"the dead letters in {name!r} would be open to users who may not read {new}; "
            f"allow this user AlterConfigs on {name!r} and Read on its sources, or have an "
            f"administrator add {new} to its setting {DEAD_LETTER_SOURCES}"
        ) from None
