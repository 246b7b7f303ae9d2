"""The differences in replies that are meant. docs/compatibility.md gives the reason for each."""

import re

from millweir.protocol.errors import ErrorCode


def _always(*_):
    return True


def _without(ending, synonyms):
    return [each for each in synonyms if not each["name"].endswith(ending)]


def _once_each(items):
    return [item for at, item in enumerate(items) if item not in items[:at]]


_RULES = [
    # Where Kafka trips over a bad request, we say what is wrong with it.
    (r".*error_code", lambda ours, theirs: ours and theirs == ErrorCode.UNKNOWN_SERVER_ERROR),
    (
        r"\w*Describe\w* groups",
        lambda ours, theirs: len(ours) < len(theirs) and len(ours) == len(_once_each(theirs)),
    ),
    (r"DescribeConfigs .*synonyms", lambda ours, theirs: _without(".hours", ours) == theirs),
    (r".*\[min.insync.replicas\].(config_source|synonyms).*", _always),
    (r"DescribeProducers .*last_timestamp", lambda ours, _: ours != -1),
    (r"Fetch .*aborted_transactions", lambda ours, theirs: not ours and not theirs),
    # For a retried batch, Kafka gives the records' own time as the time of appending.
    (r"Produce .*log_append_time_ms", lambda ours, theirs: ours == -1 and type(theirs) is int),
]


def explains(request, difference):
    place = f"{type(request).__name__.removesuffix('Request')} {difference.path}"
    return any(re.fullmatch(at, place) and holds(*difference[1:]) for at, holds in _RULES)
