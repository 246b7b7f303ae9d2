"""A made-up shop: its customers are in PostgreSQL, and its orders are Avro events."""

import json
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path
from random import Random
from typing import Any

import psycopg

MILLWEIR = [sys.executable, "-m", "millweir"]
DAYS = [date(2030, 1, 1) + timedelta(days) for days in range(4)]

_FIELDS: list[dict[str, Any]] = [
    {"name": "order_id", "type": "long"},
    {"name": "customer_id", "type": "int"},
    {"name": "placed_at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
    {"name": "item", "type": "string"},
    {
        "name": "amount",
        "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    },
]
_CHANNEL = {"name": "channel", "type": ["null", "string"], "default": None}


class Shop:
    def __init__(self, postgres: str, bootstrap: str, directory: Path) -> None:
        self._postgres = postgres
        self._bootstrap = bootstrap
        self._directory = directory
        self._random = Random(0)
        self._last_id = 0

    def open(self) -> None:
        self._execute("""
            CREATE TABLE customers (id int PRIMARY KEY, country text);
            INSERT INTO customers
            SELECT n, (ARRAY['France', 'Norway'])[n % 2 + 1] FROM generate_series(1, 50) n
        """)
        self._send([order for day in DAYS[:3] for order in self._orders(day, 300)], _FIELDS)

    def change(self) -> None:
        """Both sources get a column, customers move and leave, and orders come three days late."""
        self._execute("""
            ALTER TABLE customers ADD is_member boolean;
            UPDATE customers SET is_member = true WHERE id % 3 = 0;
            UPDATE customers SET country = 'Norway' WHERE id <= 10;
            DELETE FROM customers WHERE id = 50
        """)
        new = [
            order | {"channel": "app" if order["order_id"] % 3 else "web"}
            for order in self._orders(DAYS[3], 300)
        ]
        self._send(new + self._orders(DAYS[0], 40), [*_FIELDS, _CHANNEL])

    def _orders(self, day: date, count: int) -> list[dict[str, Any]]:
        """Some are tests with no amount, and some are sent twice."""
        random, orders = self._random, []
        for _ in range(count):
            self._last_id += 1
            order = {
                "order_id": self._last_id,
                "customer_id": random.randint(1, 50),
                "placed_at": f"{day}T{random.randrange(24):02}:{random.randrange(60):02}:00Z",
                "item": random.choice(["tea", "Tea ", "kettle", " KETTLE"]),
                "amount": 0 if random.random() < 0.05 else random.randrange(100, 9000) / 100,
            }
            orders += [order] * (2 if random.random() < 0.1 else 1)
        return orders

    def _send(self, orders: list[dict[str, Any]], fields: list[dict[str, Any]]) -> None:
        """`millweir produce` registers the schema, and writes what Confluent's serializer would."""
        rows = self._directory / f"orders-{self._last_id}.jsonl"
        rows.write_text("".join(f"{json.dumps(order)}\n" for order in orders))
        schema = rows.with_suffix(".avsc")
        schema.write_text(json.dumps({"type": "record", "name": "Order", "fields": fields}))
        produce = ["produce", "shop.orders", str(rows), "--schema", str(schema)]
        subprocess.run([*MILLWEIR, *produce, "-b", self._bootstrap], check=True)

    def _execute(self, statements: str) -> None:
        with psycopg.connect(self._postgres) as database:
            database.execute(statements)
