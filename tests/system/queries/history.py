"""Random records, sent to topics by a real Kafka client and kept for DuckDB."""

import json

import duckdb
import pyarrow as pa

from tests.support.waiting import wait_until

_EVENTS = {
    "id": "bigint",
    "grp": "string",
    "amount": "bigint",
    "courier": "string",
    "seq": "bigint",
}
COLUMNS = {"orders": _EVENTS, "payments": _EVENTS, "couriers": {"name": "string", "tier": "string"}}
_COURIERS = ["ann", "bo", "cy", "di"]


class History:
    def __init__(self, random, topics):
        self._random, self._topics = random, topics
        self._partitions = {name: random.randint(1, 3) for name in COLUMNS}
        self.names = {name: topics.create(count) for name, count in self._partitions.items()}
        self._records = {name: [] for name in COLUMNS}
        self._seq, self._round, self._couriers_by_round = 0, 0, []

    def add(self, names, *, changes_couriers, may_grow):
        """Couriers come first, so that a lookup sees them as they are at the round's end."""
        for name in ("couriers", "payments", "orders"):
            if name in names and (name != "couriers" or changes_couriers):
                for _ in range(self._random.randint(1, 2)):
                    self._send(name, is_aborted=False)
                    if self._random.random() < 0.25:
                        self._send(name, is_aborted=True)
                    if may_grow and self._random.random() < 0.3:
                        self._partitions[name] += 1
                        self._topics.grow(self.names[name], self._partitions[name])
        latest = self._latest("couriers")
        self._couriers_by_round += [row | {"round": self._round} for row in latest]
        self._round += 1

    def answer(self, query):
        """A lookup gives what the table held when the stream took the record."""
        is_lookup = "{as_of}" in query.text
        with duckdb.connect() as database:
            for name, columns in COLUMNS.items():
                rows = [row for _, row in self._records[name] if row]
                if name in query.latest:
                    rows = self._couriers_by_round if is_lookup else self._latest(name)
                schema = {
                    c: pa.int64() if kind == "bigint" else pa.string()
                    for c, kind in columns.items()
                }
                schema = pa.schema(schema | {"round": pa.int64()})
                database.register(name, pa.Table.from_pylist(rows, schema))
            text = query.text.format(as_of="AND c.round = o.round", **{n: n for n in COLUMNS})
            return database.sql(text).fetchall()

    def _latest(self, name):
        return [row for row in dict(self._records[name]).values() if row]

    def _send(self, name, *, is_aborted):
        topic, errors = self.names[name], []
        if is_transaction := is_aborted or self._random.random() < 0.15:
            producer = self._topics.producer(transactional_id=topic)
            producer.init_transactions(60)
            producer.begin_transaction()
        else:
            producer = self._topics.producer()
        for _ in range(self._random.randint(2, 9)):
            key, row = self._record(name)
            time = 1_700_000_000_000 + self._seq
            producer.produce(
                topic,
                row and json.dumps(row),
                key,
                timestamp=time,
                on_delivery=lambda error, _: errors.append(error),
            )
            if not is_aborted:
                self._records[name].append((key, row and row | {"round": self._round}))
        assert producer.flush(60) == 0
        assert not any(errors)
        if is_transaction:
            (producer.abort_transaction if is_aborted else producer.commit_transaction)(60)
            wait_until(lambda: not self._topics.is_held_back(topic), "the transaction's end")

    def _record(self, name):
        """A topic's first has every field, for inference to find."""
        random, is_first = self._random, not self._records[name]
        self._seq += 1
        if name == "couriers":
            key = random.choice(_COURIERS)
            row = {"name": key, "tier": random.choice("abc")}
        else:
            key = random.randrange(7)
            row = {"id": key, "grp": random.choice("abc"), "amount": random.randint(-5, 5)}
            row |= {"courier": random.choice(_COURIERS), "seq": self._seq}
        for field in ("tier", "grp", "amount", "courier"):
            if field in row and not is_first and random.random() < 0.15:
                row[field] = None
                if random.random() < 0.5:
                    del row[field]
        return str(key), row if is_first or random.random() > 0.15 else None
