"""The terms of Kafka's config APIs, which the broker and its clients share."""

from __future__ import annotations

import enum


class Resource(enum.IntEnum):
    """Kafka's ConfigResource.Type: what a setting belongs to."""

    TOPIC = 2
    BROKER = 4
    GROUP = 32


class ConfigSource(enum.IntEnum):
    """Where a setting's value comes from, under DescribeConfigs' numbers."""

    TOPIC = 1
    BROKER = 2
    CLUSTER = 3
    STATIC = 4
    DEFAULT = 5
    GROUP = 8


def split_list(text: str) -> tuple[str, ...]:
    """The items of a setting of type LIST, which has commas between them."""
    return tuple(item.strip() for item in text.split(",")) if text.strip() else ()
