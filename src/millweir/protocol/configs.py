"""The terms of Kafka's config APIs: what a setting belongs to, and where its value comes from."""

from __future__ import annotations

import enum


class Resource(enum.IntEnum):
    """What can have configs, under Kafka's numbers."""

    TOPIC = 2
    BROKER = 4
    GROUP = 32


class ConfigSource(enum.IntEnum):
    TOPIC = 1
    BROKER = 2
    CLUSTER = 3
    STATIC = 4
    DEFAULT = 5
    GROUP = 8


def split_list(text: str) -> tuple[str, ...]:
    return tuple(item.strip() for item in text.split(",")) if text.strip() else ()
