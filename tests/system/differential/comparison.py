"""Compares two replies apart from ids, times, wording and order.

An id is whatever a broker makes up. The first time that two stand in the same place they become a
pair, and from then on one must be wherever the other is.
"""

from typing import NamedTuple

import msgspec

from millweir.protocol.fields import NO_UUID
from millweir.records.batch import crc_is_right, headers
from millweir.records.read import read_records

_IDS = {
    "topic_id": "topic",
    "producer_id": "producer",
    "member_id": "member",
    "leader": "member",
    "session_id": "session",
    "cluster_id": "cluster",
    "port": "port",
    "log_dir": "directory",
    "path": "directory",
    "producer_id_filters": "producer",
    "v3_and_below_producer_id": "producer",
}
_NO_ID = (None, "", -1, NO_UUID)
_MEASURES = {
    "transaction_start_time_ms",
    "total_bytes",
    "usable_bytes",
    "finalized_features_epoch",
}
"""Of these, only whether they are set is compared."""
_WORDS = {
    "error_message",
    "acknowledge_error_message",
    "batch_index_error_message",
    "documentation",
}
_TIMES = {"log_append_time_ms", "timestamp", "max_timestamp", "last_timestamp"}
_NAMES = ("name", "topic", "topic_name", "group_id", "key", "resource_name", "transactional_id")
_INDEXES = ("topic_id", "index", "partition", "partition_index", "partition_id", "resource_type")
_ORDERED = {"records", "synonyms", "replica_nodes", "acquired_records", "headers"}


class Difference(NamedTuple):
    path: str
    ours: object
    theirs: object


class _Id(NamedTuple):
    kind: str
    value: object


class Comparison:
    def __init__(self):
        self.times = set()
        """Timestamps that the test chose. Any other is a broker's clock."""
        self._theirs = {}
        self._ours = {}

    def translate(self, field, value):
        """Kafka's value for one of ours."""
        ours = _Id(_IDS.get(field), value)
        return self._theirs.get(ours, ours).value

    def differences(self, ours, theirs):
        ours, theirs = self._plain(ours, "", self._theirs), self._plain(theirs, "", self._ours)
        return list(self._compare(ours, theirs, ""))

    def _plain(self, value, field, pairs):
        if field == "records" and not isinstance(value, list | None):
            value = _batches(value)
        if isinstance(value, msgspec.Struct):
            value = msgspec.structs.asdict(value)
        if isinstance(value, dict):
            if value.get("error_code") and value.get("producer_id") == 0:
                value["producer_id"] = -1  # The field's default, and no id.
            kept = (name for name in value if name not in _WORDS)
            return {name: self._plain(value[name], name, pairs) for name in kept}
        if isinstance(value, list):
            items = [self._plain(item, field, pairs) for item in value]
            if field not in _ORDERED:
                items.sort(key=lambda item: self._place(item, pairs))
            return items
        if field in _IDS and value not in _NO_ID and (field, value) != ("session_id", 0):
            return _Id(_IDS[field], value)
        if field in _MEASURES or (field in _TIMES and value not in self.times):
            return value if value < 0 else "set"
        return bytes(value) if isinstance(value, memoryview) else value

    def _place(self, item, pairs):
        """Sorts the two sides' lists alike."""
        if isinstance(item, _Id):
            if item not in pairs:
                return ""
            return repr(item if pairs is self._theirs else pairs[item])
        if isinstance(item, dict):
            fields = [name for name in (*_NAMES, *_INDEXES) if name in item] + list(item)
            return repr([self._place(item[name], pairs) for name in fields])
        if isinstance(item, list):
            return repr([self._place(each, pairs) for each in item])
        return repr(item)

    def _compare(self, ours, theirs, path):
        if isinstance(ours, dict) and isinstance(theirs, dict):
            if ours.get("error_code") != theirs.get("error_code"):
                ours = {"error_code": ours["error_code"]}  # The rest follows from that.
            for name in ours:
                yield from self._compare(ours[name], theirs[name], f"{path}.{name}".lstrip("."))
        elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
            for mine, other in zip(ours, theirs, strict=True):
                is_setting = path.endswith("configs")
                yield from self._compare(
                    mine, other, f"{path}[{mine['name']}]" if is_setting else path
                )
        elif isinstance(ours, _Id) and isinstance(theirs, _Id):
            if ours not in self._theirs and theirs not in self._ours:
                self._theirs[ours], self._ours[theirs] = theirs, ours
            elif self._theirs.get(ours) != theirs:
                yield Difference(path, ours.value, theirs.value)
        elif ours != theirs:
            yield Difference(path, ours, theirs)


def _batches(data):
    """All that a consumer can see, but for sizes, which depend on the compressor."""
    batches = []
    for position, header in headers(data):
        assert crc_is_right(data, position, header)
        batch = header._asdict()
        for name in ("length", "crc", "base_timestamp"):
            del batch[name]
        records = read_records(data, position, header)
        if header.is_control:  # The value holds the coordinator's epoch.
            records = [record._replace(value=None) for record in records]
        batch["records"] = [record._asdict() for record in records]
        batches.append(batch)
    return batches
