"""The keys of a partition's objects. No name of a piece or a page is ever used twice."""

import re
from random import Random
from typing import NamedTuple

TOPICS = "topics"
PROBES = "probes"
"""Where a starting node tries the store's conditional writes."""
MANIFEST = "manifest"
PIECE = "piece"
PAGE = "page"

PROBE_KEY = re.compile(rf"{PROBES}/probe-[0-9a-f]{{32}}")
TOPIC_ID = re.compile(r"[0-9a-f]{32}")
_NAME = re.compile(r"([0-9]{20})-g([0-9]+)-e([0-9]+)-[0-9a-f]{16}\.(piece|page)")
_UNFINISHED = re.compile(r"\.(.+)\.[0-9a-f]{12}\.tmp")
"""What a killed write leaves in a directory that serves as a bucket."""


class Name(NamedTuple):
    first: int
    generation: int
    leader_epoch: int


class Writer(NamedTuple):
    """Who makes new objects. Their names say so, and a sweep leaves a later writer's alone."""

    generation: int
    leader_epoch: int
    random: Random

    def name(self, first: int, kind: str) -> str:
        unique = self.random.getrandbits(64)
        return f"{first:020d}-g{self.generation}-e{self.leader_epoch}-{unique:016x}.{kind}"


def topic_directory(topic_id: bytes) -> str:
    return f"{TOPICS}/{topic_id.hex()}"


def partition_directory(topic_id: bytes, index: int) -> str:
    return f"{topic_directory(topic_id)}/{index}"


def parse_name(name: str) -> Name | None:
    """None unless it is that of a piece or a page, or of a killed write of one."""
    unfinished = _UNFINISHED.fullmatch(name)
    match = _NAME.fullmatch(unfinished[1] if unfinished else name)
    return Name(int(match[1]), int(match[2]), int(match[3])) if match else None
