"""Everything that the options of a read say, checked once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from millweir.client.brokers import Brokers
from millweir.client.cluster import READ_COMMITTED, READ_UNCOMMITTED
from millweir.client.ranges.fetching import FetchSettings
from millweir.client.ranges.history import History
from millweir.client.ranges.subscription import Subscription
from millweir.failure import MillweirError
from millweir.formats.choice import VALUE_FORMATS, value_format
from millweir.formats.registry.framing import Part
from millweir.formats.value_format import ValueFormat
from millweir.pipelines.credentials import storage_in
from millweir.pipelines.options import Options, brokers_of, registry_in
from millweir.pipelines.source.bounds import Bound
from millweir.pipelines.source.selection import Selection
from millweir.protocol.names import topic_name_problem
from millweir.schemas.schema import Registry

_ASSIGNMENT = 'JSON such as {"orders": [0, 1]}'
SAMPLE_SIZE = 200_000
REMOTE_STORAGE_URL = "remoteStorageUrl"
JSON_RULES = "_jsonRules"
"""An option that we set ourselves for inferred or unused columns, to `rules_as_text`."""
SELECTION = "_selection"
"""An option that `millweir sql` sets for a batch read, to `Selection.as_text`."""
# Options of Spark's Kafka source that tune its pool of Java consumers. A job keeps running as it
# is when it changes over.
_WITHOUT_EFFECT = (
    "groupIdPrefix",
    "kafkaConsumer.pollTimeoutMs",
    "fetchOffset.numRetries",
    "fetchOffset.retryIntervalMs",
)


@dataclass(frozen=True)
class ValueSettings:
    """The options of a read whose values become columns."""

    format: str
    registry: Registry
    has_typed_key: bool
    dead_letter_topic: str | None
    sample_size: int
    strict: bool
    """Whether a record with a field outside the schema does not fit."""
    warns: bool
    """Whether such a field of a registered schema is logged."""
    json_rules: str | None
    """From `JSON_RULES`."""

    @classmethod
    def of(cls, options: Options) -> "ValueSettings | None":
        has_typed_key = options.choice("keyFormat", "bytes", "registry") == "registry"
        if (format := options.choice("valueFormat", "bytes", *VALUE_FORMATS)) == "bytes":
            names = ["deadLetterTopic", "sampleSize", "unknownFields", "schemaRegistryUrl"]
            for name in names + ["keyFormat"] * has_typed_key:
                if options.text(name) is not None:
                    raise MillweirError(
                        f"the option {name} needs the option valueFormat=json or registry"
                    )
            return None
        topic = options.text("deadLetterTopic")
        if topic is not None and (problem := topic_name_problem(topic)):
            raise MillweirError(problem)
        choices = ("ignore", "warn", "fail") if format == "registry" else ("ignore", "fail")
        unknown_fields = options.choice("unknownFields", *choices)
        return cls(
            format,
            registry_in(options),
            has_typed_key,
            topic,
            options.number("sampleSize") or SAMPLE_SIZE,
            strict=unknown_fields == "fail",
            warns=unknown_fields == "warn",
            json_rules=options.text(JSON_RULES),
        )

    def format_of(self, part: Part, topics: Sequence[str]) -> ValueFormat:
        name = self.format if part == "value" else "registry"
        return value_format(name, self.registry, part=part, topics=topics, warns=self.warns)


@dataclass(frozen=True)
class ReadSettings:
    brokers: Brokers
    subscription: Subscription
    start: Bound | None
    end: Bound | None
    selection: Selection
    isolation: int
    include_headers: bool
    fail_on_data_loss: bool
    max_offsets: int | None
    min_offsets: int | None
    max_delay_s: float
    cut_by_timestamp: bool
    merges: bool | None
    """Whether one task reads a topic's partitions in the order of time. None where it is needed."""
    min_tasks: int
    max_task_offsets: int | None
    group: str | None
    values: ValueSettings | None
    history: History | None

    @property
    def fetching(self) -> FetchSettings:
        return FetchSettings(
            self.isolation, self.include_headers, self.fail_on_data_loss, history=self.history
        )

    @classmethod
    def of(cls, options: Options) -> "ReadSettings":
        isolation = options.choice("kafka.isolation.level", "read_committed", "read_uncommitted")
        settings = cls(
            subscription=_subscription(options),
            brokers=brokers_of(options),
            start=Bound.of(options, "starting"),
            end=Bound.of(options, "ending"),
            selection=Selection.from_text(options.text(SELECTION)),
            isolation=READ_COMMITTED if isolation == "read_committed" else READ_UNCOMMITTED,
            include_headers=options.flag("includeHeaders", default=False),
            fail_on_data_loss=options.flag("failOnDataLoss", default=True),
            max_offsets=options.number("maxOffsetsPerTrigger"),
            min_offsets=options.number("minOffsetsPerTrigger"),
            max_delay_s=options.seconds("maxTriggerDelay", default=15 * 60),
            cut_by_timestamp=options.flag("cutByTimestamp", default=True),
            merges=_merges(options),
            min_tasks=options.number("minPartitions") or 1,
            max_task_offsets=options.number("maxRecordsPerPartition"),
            group=options.text("group") or None,
            values=ValueSettings.of(options),
            history=_history(options),
        )
        dead_letters = settings.values and settings.values.dead_letter_topic
        if dead_letters and settings.subscription.covers(dead_letters, 0):
            raise MillweirError(f"the dead-letter topic {dead_letters!r} is among those being read")
        options.ignore(*_WITHOUT_EFFECT)
        options.refuse_unknown()
        return settings


def _history(options: Options) -> History | None:
    if (url := options.text(REMOTE_STORAGE_URL)) is None:
        return None
    return History.at(url, f"the option {REMOTE_STORAGE_URL}", storage_in(options, url))


def _merges(options: Options) -> bool | None:
    choice = options.choice("mergeByTimestamp", "auto", "true", "false")
    splits = (options.number("minPartitions") or 1) > 1 or options.text("maxRecordsPerPartition")
    return None if choice == "auto" and not splits else choice == "true"


def _subscription(options: Options) -> Subscription:
    ways = ("subscribe", "subscribePattern", "assign")
    given = [way for way in ways if options.text(way) is not None]
    if len(given) != 1:
        raise MillweirError(
            "name the topics with exactly one of the options subscribe, subscribePattern and assign"
        )
    if given == ["subscribePattern"]:
        try:
            return Subscription(pattern=re.compile(options.text("subscribePattern") or ""))
        except re.error as error:
            raise options.bad("subscribePattern", f"a regular expression ({error})") from None
    if given == ["assign"]:
        assigned = _assignment(options)
        return Subscription(tuple(assigned), assigned=assigned)
    if not options.names("subscribe"):
        raise options.bad("subscribe", "topics with commas between")
    return Subscription(options.names("subscribe"))


def _assignment(options: Options) -> dict[str, list[int]]:
    assigned = options.json("assign", _ASSIGNMENT)
    if not isinstance(assigned, dict) or not assigned:
        raise options.bad("assign", _ASSIGNMENT)
    for indexes in assigned.values():
        if not isinstance(indexes, list) or {type(index) for index in indexes} != {int}:
            raise options.bad("assign", _ASSIGNMENT)
    return assigned


def for_inferred_columns(format: str) -> str:
    """The option unknownFields. Nobody chose the columns, so no field may vanish unnoticed.

    A new version of a registered schema is no surprise, though, and must not stop a stream.
    """
    return "warn" if format == "registry" else "fail"
