"""Made-up invoice lines of a gift shop, whose calendar runs fast enough to watch days close."""

import json
import random
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from itertools import count, islice

from confluent_kafka import KafkaError, Producer

from millweir.client.librdkafka import build_client
from millweir.failure import MillweirError

LINES_A_DAY = 10_000
_LINES_A_SECOND = 2_000
_LINES_AT_ONCE = 200
_FLUSH_TIMEOUT_S = 60
_OPENING_DAY = datetime(2025, 1, 1)
_CUSTOMERS = {
    "United Kingdom": 40,
    "Germany": 16,
    "France": 14,
    "Netherlands": 9,
    "Spain": 7,
    "Japan": 6,
    "Australia": 5,
    "Norway": 3,
}
_GOODS = [
    ("ENAMEL MUG", 3.75),
    ("LINEN TEA TOWEL", 4.95),
    ("BRASS CANDLE HOLDER", 12.5),
    ("PAPER LANTERN", 1.65),
    ("WOODEN SPINNING TOP", 2.1),
    ("WOOL BLANKET", 39.0),
]


def invoice_lines() -> Iterator[dict[str, object]]:
    """The same endless series every time, in time order."""
    chance = random.Random(1)
    lines = count()
    for invoice in count(100_000):
        [country] = chance.choices(list(_CUSTOMERS), list(_CUSTOMERS.values()))
        for description, price in chance.sample(_GOODS, chance.randint(1, 4)):
            sold = _OPENING_DAY + timedelta(seconds=next(lines) * 86_400 // LINES_A_DAY)
            yield {
                "InvoiceNo": str(invoice),
                "Description": description,
                "Quantity": chance.choice([1, 1, 1, 2, 2, 3, 6, 12]),
                "InvoiceDate": sold.isoformat(),
                "UnitPrice": price,
                "Country": country,
            }


def send_orders(
    bootstrap: str, topic: str, *, days: int | None, on_progress: Callable[[int], None]
) -> int:
    """Send some days at once, or else go on at a steady pace until `on_progress` raises."""
    producer = build_client(Producer, {"bootstrap.servers": bootstrap})
    lines = islice(invoice_lines(), None if days is None else days * LINES_A_DAY)
    sent = 0
    while some := list(islice(lines, _LINES_AT_ONCE)):
        started = time.monotonic()
        for line in some:
            key = str(line["InvoiceNo"])
            producer.produce(topic, json.dumps(line), key, on_delivery=_check_delivery)
        if producer.flush(_FLUSH_TIMEOUT_S):
            raise MillweirError("the demo's broker has stopped answering")
        sent += len(some)
        on_progress(sent)
        if days is None:
            time.sleep(max(0, started + len(some) / _LINES_A_SECOND - time.monotonic()))
    return sent


def _check_delivery(error: KafkaError | None, _: object) -> None:
    if error is not None:
        raise MillweirError(f"the demo's broker refused an order: {error.str()}")
