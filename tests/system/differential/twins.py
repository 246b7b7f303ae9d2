"""Sends each request to millweir and to Kafka, and notes where their replies differ.

Requests are written with millweir's ids, and millweir's reply is the one handed back.
"""

import time
from typing import NamedTuple

import msgspec

from millweir.client.errors import Unreachable, error_codes
from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages import alter_client_quotas as quotas
from millweir.protocol.messages import describe_client_quotas as described
from millweir.records.batch import assemble, crc_is_right, read_header
from tests.support.waiting import wait_until
from tests.support.wire import connect
from tests.system.differential import deliberate
from tests.system.differential.comparison import Comparison, Difference

HANGS_UP = "the connection is closed"
_PATIENCE_S = 20
_NOT_YET = {
    ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
    ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.NOT_COORDINATOR,
    ErrorCode.CONCURRENT_TRANSACTIONS,
}
_HEADER_SIZE = 61


class Each(NamedTuple):
    """A field that has its own value on each side."""

    ours: object
    theirs: object


class Side:
    def __init__(self, bootstrap):
        self.bootstrap = bootstrap
        self.connection = connect(bootstrap)

    def call(self, request, version=None):
        """Asks again while a coordinator is starting, or ending a transaction."""
        deadline = time.monotonic() + _PATIENCE_S
        while True:
            try:
                reply = self.connection.call(request, version)
            except Unreachable:
                self.connection = connect(self.bootstrap)
                return HANGS_UP
            if _NOT_YET.isdisjoint(error_codes(reply)) or time.monotonic() > deadline:
                return reply
            time.sleep(0.05)


class Twins:
    def __init__(self, ours, theirs, prefix):
        self.ours, self.theirs = Side(ours), Side(theirs)
        self.prefix = prefix
        self.comparison = Comparison()
        self.reports = []
        self.history = []
        self._marks = 0

    def close(self):
        self._mark(None)
        self.ours.connection.close()
        self.theirs.connection.close()

    def ask(self, request, version=None, *, view=None):
        """`view` cuts a reply down to what is compared."""
        version = self.ours.connection.version_of(type(request)) if version is None else version
        self.replies = Each(
            self.ours.call(self._for(0, request), version),
            self.theirs.call(self._for(1, request), version),
        )
        found = self._differences(request, view)
        name = type(request).__name__.removesuffix("Request")
        asked = f"{name}{_brief(request)}".replace(self.prefix, "")
        self.history.append(f"v{version} {asked} -> {_brief(self.replies.ours)}")
        for path, ours, theirs in found:
            said = f"{name} {path}: millweir {_brief(ours)}, Kafka {_brief(theirs)}"
            said = said.replace(self.prefix, "")
            self.reports.append(f"{said}\n  at {len(self.history)}, v{version} {asked}")
        return None if self.replies.ours is HANGS_UP else self.replies.ours

    def settle(self):
        """Wait until Kafka's broker has acted on all that its controller has decided.

        It shows a change before it has acted on it, so it takes a second mark to know.
        """
        for _ in range(2):
            self._marks += 1
            self._mark(self._marks)
            wait_until(lambda: self._last_mark() == self._marks, "Kafka's metadata")

    def _mark(self, number):
        entity = [quotas.RequestEntityData("client-id", f"mark-{self.prefix}")]
        change = quotas.OpData("producer_byte_rate", float(number or 0), number is None)
        self.theirs.call(
            quotas.AlterClientQuotasRequest([quotas.RequestEntryData(entity, [change])])
        )

    def _last_mark(self):
        wanted = [described.ComponentData("client-id", 0, f"mark-{self.prefix}")]
        entries = self.theirs.call(described.DescribeClientQuotasRequest(wanted)).entries
        return entries and entries[0].values[0].value

    def _differences(self, request, view):
        ours, theirs = self.replies
        if ours is HANGS_UP or theirs is HANGS_UP:
            found = [] if ours is theirs else [Difference("", ours, theirs)]
        else:
            found = self.comparison.differences(*map(view or (lambda reply: reply), self.replies))
        return [each for each in found if not deliberate.explains(request, each)]

    def _for(self, side, value, field=""):
        if isinstance(value, Each):
            return value[side]
        if isinstance(value, msgspec.Struct):
            fields = msgspec.structs.asdict(value).items()
            return type(value)(**{name: self._for(side, each, name) for name, each in fields})
        if isinstance(value, list):
            return [self._for(side, each, field) for each in value]
        if side == 0:
            return value
        return self._batch(value) if field == "records" else self.comparison.translate(field, value)

    def _batch(self, data):
        if data is None or len(data) < _HEADER_SIZE:
            return data
        header = read_header(data)
        if header.producer_id < 0 or not crc_is_right(data, 0, header):
            return data
        producer_id = self.comparison.translate("producer_id", header.producer_id)
        return assemble(header._replace(producer_id=producer_id), data[_HEADER_SIZE:])


def _brief(value, field=""):
    """A message for a person: without its defaults, and with only the outline of a batch."""
    if isinstance(value, msgspec.Struct):
        usual = msgspec.structs.asdict(type(value)())
        value = {k: v for k, v in msgspec.structs.asdict(value).items() if v != usual[k]}
    if isinstance(value, dict):
        return f"({' '.join(f'{name}={_brief(each, name)}' for name, each in value.items())})"
    if isinstance(value, list):
        return f"[{', '.join(map(_brief, value))}]"
    if isinstance(value, tuple):
        return _brief(value[-1])
    if field == "records" and value and len(value) >= _HEADER_SIZE:
        at = read_header(value)
        producer = f"{at.producer_id}/{at.producer_epoch}/{at.base_sequence}"
        return f"<{at.count} from {at.base_offset}, flags {at.attributes}, by {producer}>"
    return bytes(value[:4]).hex() if isinstance(value, bytes | memoryview) else f"{value!r:.60}"
