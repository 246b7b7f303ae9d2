"""A share group's dead-letter topic: chosen, created, and made fit to hold letters.

Invariant: before a letter is written, its partition's leader knows the letter's source topic, and
so shows it only to those who may read that.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import suppress

from millweir.failure import MillweirError
from millweir.protocol.configs import Resource, split_list
from millweir.protocol.errors import ErrorCode, KafkaError, error_name
from millweir.protocol.messages import incremental_alter_configs as alter
from millweir.protocol.messages.create_topics import (
    CreatableTopic,
    CreatableTopicConfig,
    CreateTopicsRequest,
)
from millweir.protocol.messages.describe_configs import (
    DescribeConfigsRequest,
    DescribeConfigsResource,
)
from millweir.protocol.names import MAX_LETTER_BYTES, dead_letter_topics
from millweir.server.metadata.image import Topic
from millweir.server.metadata.settings.shares import (
    DEAD_LETTER_AUTO_CREATE,
    DEAD_LETTER_PREFIX,
    DEAD_LETTER_TOPIC,
)
from millweir.server.metadata.topic_config import DEAD_LETTERS_ALLOWED, LETTER_SOURCES
from millweir.server.node.environment import Environment
from millweir.server.node.peer import Peers
from millweir.server.node.shares.source import group_setting
from millweir.server.tasks import sleep

_log = logging.getLogger(__name__)

_ACCEPTS, _SOURCES = DEAD_LETTERS_ALLOWED.name, LETTER_SOURCES.name
_SET, _APPEND = 0, 2
_TIMEOUT_MS = 10_000
_RETRY_MS = 2000
_NEEDED = {
    "cleanup.policy": "delete",
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "max.message.bytes": str(MAX_LETTER_BYTES),
}
"""In place of the broker's defaults. A value that was set on the topic itself stands."""


async def letter_topic(
    env: Environment, peers: Peers, group_id: str, source: str, index: int
) -> Topic:
    """The topic for the letters of one partition. Raises `MillweirError` until it is ready."""
    topic = await _find(env, peers, group_id, source)
    if "compact" in topic.configs.get("cleanup.policy", ""):
        raise MillweirError(f"compaction drops letters; set cleanup.policy=delete on {topic.name}")
    edits = _missing(topic)
    if source not in LETTER_SOURCES.value(env.settings, topic.configs):
        edits.append(alter.AlterableConfig(_SOURCES, _APPEND, source))
    await _alter(env, peers, topic.name, edits)
    leader = topic.partitions[index % len(topic.partitions)].leader
    question = DescribeConfigsResource(Resource.TOPIC, topic.name, [_SOURCES])
    [known] = (await peers.call(leader, DescribeConfigsRequest([question]), 4, _TIMEOUT_MS)).results
    if not any(source in split_list(each.value or "") for each in known.configs):
        raise MillweirError(f"node {leader} does not know {topic.name}'s {_SOURCES} yet")
    return topic


async def correct_letter_topics(env: Environment, peers: Peers) -> None:
    """At a start, so that the letters in a topic with the broker's retention do not expire."""
    await sleep(env.clock, _RETRY_MS)
    names = [name for name, topic in env.image.topics.items() if _takes_letters(env, topic)]
    for name in names:
        while (topic := env.image.topics.get(name)) and (edits := _missing(topic)):
            with suppress(MillweirError, KafkaError, OSError):
                await _alter(env, peers, name, edits)
                _log.info("the dead-letter topic %s got %s", name, ", ".join(e.name for e in edits))
                break
            await sleep(env.clock, _RETRY_MS)


async def _find(env: Environment, peers: Peers, group_id: str, source: str) -> Topic:
    prefix = env.settings[DEAD_LETTER_PREFIX]
    chosen = group_setting(env, group_id, DEAD_LETTER_TOPIC)
    if chosen and not chosen.startswith(prefix):
        raise MillweirError(f"{chosen} must start with {prefix!r} ({DEAD_LETTER_PREFIX.name})")
    names = [chosen] if chosen else dead_letter_topics(group_id, prefix)
    # A group that reads its own letters would reject them in a circle.
    names = [name for name in names if name != source] or names
    topics = env.image.topics
    for name in names:
        if name in topics and _takes_letters(env, topics[name]):
            return topics[name]
    for name in names:
        if name not in topics and env.settings[DEAD_LETTER_AUTO_CREATE]:
            configs = {**_NEEDED, _ACCEPTS: "true", _SOURCES: source}
            if await _create(env, peers, name, configs, is_last_choice=name == names[-1]):
                if (made := env.image.topics.get(name)) and _takes_letters(env, made):
                    return made
                raise MillweirError(f"{name} is still being created")
    if names[0] in topics:
        raise MillweirError(f"set {_ACCEPTS}=true on {names[0]}")
    raise MillweirError(f"{names[0]} does not exist; create it with {_ACCEPTS}=true")


async def _create(
    env: Environment, peers: Peers, name: str, configs: Mapping[str, str], *, is_last_choice: bool
) -> bool:
    """False if the name collides with another topic's, as `a.b` does with `a_b`."""
    entries = [CreatableTopicConfig(*each) for each in configs.items()]
    request = CreateTopicsRequest([CreatableTopic(name, 1, -1, configs=entries)], _TIMEOUT_MS)
    [created] = (await peers.call(env.node_id, request, 7, _TIMEOUT_MS)).topics
    if created.error_code in (ErrorCode.NONE, ErrorCode.TOPIC_ALREADY_EXISTS):
        return True
    if created.error_code == ErrorCode.INVALID_TOPIC_EXCEPTION and not is_last_choice:
        return False
    cause = created.error_message or error_name(created.error_code)
    raise MillweirError(f"cannot create {name}: {cause}")


async def _alter(
    env: Environment, peers: Peers, name: str, edits: list[alter.AlterableConfig]
) -> None:
    if edits:
        resource = alter.AlterConfigsResource(Resource.TOPIC, name, edits)
        request = alter.IncrementalAlterConfigsRequest([resource])
        [result] = (await peers.call(env.node_id, request, 1, _TIMEOUT_MS)).responses
        if result.error_code:
            cause = result.error_message or error_name(result.error_code)
            raise MillweirError(f"cannot change the settings of {name}: {cause}")


def _missing(topic: Topic) -> list[alter.AlterableConfig]:
    unset = (name for name in _NEEDED if name not in topic.configs)
    return [alter.AlterableConfig(name, _SET, _NEEDED[name]) for name in unset]


def _takes_letters(env: Environment, topic: Topic) -> bool:
    return bool(DEAD_LETTERS_ALLOWED.value(env.settings, topic.configs))
