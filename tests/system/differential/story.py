"""A story is a seeded sequence of requests about one part of the broker.

Its steps are dealt from a shuffled deck that holds each step at each advertised version.
"""

import importlib
import pkgutil
from contextlib import ExitStack

from millweir.protocol.messages import create_topics, delete_topics
from millweir.protocol.messages.find_coordinator import FindCoordinatorRequest
from tests.support.waiting import wait_until
from tests.support.wire_queue import configure_group
from tests.system.differential import stories

TIMEOUT_MS = 30_000
NO_SUCH_ID = b"\x07" * 16


def step(request, weight=1):
    """Declares a method that sends this API at the version that it is given."""

    def declare(method):
        method.request, method.weight = request, weight
        return method

    return declare


class Story:
    least_per_step = 10
    """An API with few versions is dealt more than once at each."""

    def __init__(self, twins, random):
        self.twins = twins
        self.ask = twins.ask
        self.random = random
        self.topic_ids = {}
        self.cleanup = ExitStack()

    @classmethod
    def steps(cls):
        return [each for name in dir(cls) if hasattr(each := getattr(cls, name), "request")]

    def prepare(self):
        """Before the first step."""

    def tell(self):
        deck = []
        for each in self.steps():
            if served := self.twins.ours.connection.versions.get(each.request.API_KEY):
                versions = range(served[0], served[1] + 1)
                copies = each.weight * -(-self.least_per_step // len(versions))
                deck += [(each, version) for version in versions] * copies
        self.random.shuffle(deck)
        with self.cleanup:
            self.cleanup.callback(self._delete_topics)
            self.prepare()
            for each, version in deck:
                each(self, version)

    def name(self, stem):
        return f"{self.twins.prefix}{stem}"

    def is_own(self, name):
        """Kafka may be serving other tests."""
        return name is not None and name.startswith(self.twins.prefix)

    def pick(self, *choices):
        return self.random.choice(choices)

    def mostly(self, usual, *unusual):
        return self.pick(*unusual) if self.chance(0.12) else usual

    def chance(self, share=0.5):
        return self.random.random() < share

    def some(self, choices, most=2):
        choices = list(choices)
        return self.random.sample(choices, min(len(choices), self.random.randint(1, most)))

    def create_topic(self, stem, partitions=2, config=None):
        configs = [create_topics.CreatableTopicConfig(*each) for each in (config or {}).items()]
        wanted = create_topics.CreatableTopic(self.name(stem), partitions, 1, [], configs)
        reply = self.ask(create_topics.CreateTopicsRequest([wanted], TIMEOUT_MS), view=_ids_only)
        assert reply.topics[0].error_code == 0, reply
        self.topic_ids[wanted.name] = reply.topics[0].topic_id
        self.twins.settle()
        return wanted.name

    def configure_group(self, group_id, settings, only_kafka=None):
        configure_group(self.twins.ours.bootstrap, group_id, settings)
        configure_group(self.twins.theirs.bootstrap, group_id, settings | (only_kafka or {}))
        self.twins.settle()

    def some_topics(self, most=2):
        """Names with their ids, now and then of a topic that does not exist."""
        topics = self.some(self.topic_ids.items(), most)
        return topics + [(self.name("missing"), NO_SUCH_ID)] * self.chance(0.15)

    def some_partitions(self):
        return self.some((0, 1)) + [self.pick(-1, 9)] * self.chance(0.12)

    def start_coordinators(self, key_type=0):
        request = FindCoordinatorRequest(self.name("any"), key_type)
        for side in self.twins.ours, self.twins.theirs:
            wait_until(lambda side=side: not side.call(request, 3).error_code, "a coordinator")

    def _delete_topics(self):
        request = delete_topics.DeleteTopicsRequest([], list(self.topic_ids), TIMEOUT_MS)
        for side in self.twins.ours, self.twins.theirs:
            side.call(request, 5)


def _ids_only(reply):
    return {"topic_id": reply.topics[0].topic_id, "error_code": reply.topics[0].error_code}


def all_stories():
    found = {}
    for name in sorted(module.name for module in pkgutil.iter_modules(stories.__path__)):
        module = importlib.import_module(f"{stories.__name__}.{name}")
        found[name] = getattr(module, name.title().replace("_", ""))
    return found
