"""Controller decision: what a rule may look at, and the records and the reply that it returns."""

from __future__ import annotations

from random import Random

import msgspec

from millweir.server.controller.commands import Reply
from millweir.server.controller.sessions import BrokerSessions
from millweir.server.metadata.image import ClusterImage
from millweir.server.metadata.records import Record
from millweir.server.metadata.settings import Settings


class DecisionContext(msgspec.Struct, frozen=True):
    image: ClusterImage
    settings: Settings
    sessions: BrokerSessions
    random: Random


class Decision(msgspec.Struct):
    records: list[Record] = []
    """In an order in which every prefix is safe, since a long list takes several entries."""
    reply: Reply = msgspec.field(default_factory=Reply)
