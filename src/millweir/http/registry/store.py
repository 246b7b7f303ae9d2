"""Keeps a `State` in step with `_schemas`, and writes to it by compare-and-append.

Invariants:
- `read` gives all that any node had answered before it was called.
- A change is appended only at the offset up to which its state was read. So of two that race, on
  whichever nodes, one is decided again with the other in view.
- A change is answered only once it is committed, and is not made twice if its outcome was unknown.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from millweir.client import records
from millweir.client.admin.own_topics import Keep, ensure_topic
from millweir.client.cluster import LATEST, READ_UNCOMMITTED, Cluster
from millweir.client.errors import RETRIABLE, NoSuchPartition, Refused, Unreachable, check
from millweir.client.registry.own import lacks_schemas_topic, schemas_topic_at
from millweir.http.registry.errors import Code, Refusal
from millweir.http.registry.state import State
from millweir.protocol.errors import ErrorCode
from millweir.protocol.fields import NO_UUID
from millweir.protocol.messages.metadata import MetadataResponseTopic
from millweir.protocol.messages.registry import AppendSchemasRequest
from millweir.protocol.names import SCHEMAS_TOPIC
from millweir.records.build import Record, build_batch
from millweir.server.node.registry.append_schemas import MAX_APPEND_BYTES

_CONFIGS = {"max.message.bytes": str(MAX_APPEND_BYTES), "unclean.leader.election.enable": "false"}
_TURN_S = 10
_WRITE_S = 15
_COMMIT_MS = 8000
_RETRY_S = 0.02
_FETCH_BYTES = 4 << 20


class Change(NamedTuple):
    answer: object
    records: tuple[Record, ...] = ()


class Store:
    """Safe on any thread."""

    def __init__(self, cluster: Cluster) -> None:
        self.last_read = State()
        self._cluster = cluster
        self._lock = threading.Lock()
        self._topic_id = NO_UUID
        self._position = 0
        self._read_at = 0.0
        """When the last catch-up that succeeded began."""

    def read(self) -> State:
        asked_at = time.monotonic()
        with self._turn():
            if self._read_at <= asked_at:
                self._catch_up()
            return self.last_read

    def read_if_any(self) -> State:
        """Like `read`, but needs no controller to say that no schema was ever registered."""
        with self._turn():
            if self._topic_id == NO_UUID and lacks_schemas_topic(self._cluster):
                return State()
        return self.read()

    def change(self, decide: Callable[[State], Change]) -> object:
        """`decide` may be called again with a later state. It should remember its slow work."""
        state = self.read()
        change = decide(state)  # Outside the lock, so that a slow check holds nobody up.
        if not change.records:
            return change.answer
        with self._turn():
            ensure_topic(self._cluster, SCHEMAS_TOPIC, Keep.LATEST, configs=_CONFIGS)
            deadline = time.monotonic() + _WRITE_S
            unsure: dict[int, Change] = {}
            while True:
                for offset, attempt in unsure.items():
                    if self._holds(offset, attempt):
                        return attempt.answer
                if self.last_read is not state:
                    change = decide(state := self.last_read)
                if not change.records:
                    return change.answer
                attempt = _with_old_keys_removed(state, change)
                try:
                    self._append(attempt)
                    return change.answer
                except (Refused, Unreachable, NoSuchPartition) as error:
                    code = error.code if isinstance(error, Refused) else ErrorCode.NETWORK_EXCEPTION
                    is_late = time.monotonic() > deadline
                    if is_late or code not in (ErrorCode.OFFSET_OUT_OF_RANGE, *RETRIABLE):
                        raise
                    if code != ErrorCode.OFFSET_OUT_OF_RANGE:
                        unsure[self._position] = attempt
                self._catch_up()
                if self.last_read is state:  # The other write is not committed yet.
                    time.sleep(_RETRY_S)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        if not self._lock.acquire(timeout=_TURN_S):
            raise Unreachable(f"{SCHEMAS_TOPIC} has not answered for {_TURN_S} s")
        try:
            yield
        finally:
            self._lock.release()

    def _append(self, change: Change) -> None:
        batch = bytes(build_batch(change.records, timestamp=time.time_ns() // 1_000_000))
        request = AppendSchemasRequest(self._topic_id, self._position, batch, _COMMIT_MS)
        leader = self._cluster.connection(self._cluster.leader(SCHEMAS_TOPIC, 0))
        check(leader.call(request).error_code, f"write to {SCHEMAS_TOPIC}")

    def _holds(self, offset: int, change: Change) -> bool:
        offsets = range(offset, min(offset + len(change.records), self._position))
        found = records.read_range(self._cluster, SCHEMAS_TOPIC, 0, offsets, READ_UNCOMMITTED)
        return [each[:2] for each in found] == [each[:2] for each in change.records]

    def _catch_up(self) -> None:
        began = time.monotonic()
        topic, end = self._cluster.retry(self._find_end)
        topic_id = NO_UUID if topic is None else topic.topic_id
        if topic_id != self._topic_id or end < self._position or not self._read_on(end):
            if topic is not None:
                self._check_topic(topic)
            state = State()
            self._read_into(state, range(end))
            self.last_read = state
        self._topic_id, self._position, self._read_at = topic_id, end, began

    def _read_on(self, end: int) -> bool:
        """False if offsets are missing: compaction may have taken a tombstone that we never saw."""
        if offsets := range(self._position, end):
            state = self.last_read.copy()
            if self._read_into(state, offsets) < len(offsets):
                return False
            self.last_read = state
        return True

    def _read_into(self, state: State, offsets: range) -> int:
        count = 0
        while offsets:
            found = records.fetch(self._cluster, SCHEMAS_TOPIC, 0, offsets, max_bytes=_FETCH_BYTES)
            if found.lost:
                state.pass_over(len(found.lost))
            for record in found.records:
                state.apply(record)
            count += len(found.records)
            offsets = range(found.next_offset, offsets.stop)
        return count

    def _find_end(self) -> tuple[MetadataResponseTopic | None, int]:
        """A node that is cut off may still think that it leads, so a second one has to agree."""
        cluster, what = self._cluster, f"read {SCHEMAS_TOPIC}"
        metadata = cluster.metadata([SCHEMAS_TOPIC])
        [topic] = metadata.topics
        if topic.error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION:
            if schemas_topic_at(cluster, metadata.controller_id).error_code != topic.error_code:
                raise Refused(ErrorCode.LEADER_NOT_AVAILABLE, what)
            return None, 0
        check(topic.error_code, what)
        end = cluster.list_offsets({(SCHEMAS_TOPIC, 0): LATEST})[SCHEMAS_TOPIC, 0]
        topic = cluster.topic(SCHEMAS_TOPIC)
        partition = topic.partitions[0]
        followers = [node for node in partition.isr_nodes if node != partition.leader_id]
        for node in followers:
            with suppress(Unreachable):
                seen = schemas_topic_at(cluster, node).partitions
                if not any(each.leader_epoch > partition.leader_epoch for each in seen[:1]):
                    return topic, end
                break
        if followers:
            raise Refused(ErrorCode.NOT_LEADER_OR_FOLLOWER, what)
        return topic, end

    def _check_topic(self, topic: MetadataResponseTopic) -> None:
        ensure_topic(self._cluster, SCHEMAS_TOPIC, Keep.LATEST, configs=_CONFIGS)
        others = [(SCHEMAS_TOPIC, index) for index in range(1, len(topic.partitions))]
        if any(self._cluster.list_offsets(dict.fromkeys(others, LATEST)).values()):
            raise Refusal(
                Code.STORE,
                f"{SCHEMAS_TOPIC} has records in several partitions, so their order is lost; "
                "delete it, and copy it again into a topic with one partition",
            )


def _with_old_keys_removed(state: State, change: Change) -> Change:
    """Else a record under another spelling of a key would outlast our tombstone, and come back."""
    others = (state.other_spellings.get(record.key or b"", ()) for record in change.records)
    tombstones = [Record(key, None) for keys in others for key in keys]
    return Change(change.answer, (*tombstones, *change.records))
