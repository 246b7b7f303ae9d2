"""Each example runs, dies before its last commit, and runs again on more data.

What it has written by then must equal an answer that plain Python computes from all the data.
"""

import json
import random
import runpy
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta

import pyarrow.parquet as pq
import pytest

from tests.support.programs import run
from tests.support.repository import ROOT
from tests.support.spark import Topics

EXAMPLES = ROOT / "examples/pipelines"
CUSTOMERS = ["ada", "bo", "chen"]


def at(minute):
    return datetime(2010, 12, 1, tzinfo=UTC) + timedelta(minutes=minute)


def make_orders():
    """Up to five minutes out of order, with repeats. One order is repeated across the restart."""
    chance = random.Random(5)
    orders = []
    for id in range(60):
        order = {"id": id, "customer": chance.choice(CUSTOMERS), "minute": 4 * id + id % 2 * 5}
        orders += [order | {"cents": chance.randrange(100, 20_000)}] * (2 if id % 7 == 1 else 1)
    return orders


ORDERS = make_orders()
RESTART = next(index for index, order in enumerate(ORDERS) if order["id"] == 29) + 1
CLOSING = {"id": 999, "customer": "last", "minute": 10_000, "cents": 1}
"""Moves the watermark past every other order."""
PAID = {each["id"]: each["minute"] + each["id"] % 40 for each in ORDERS if each["id"] % 5}
COUNTRIES = [{"ada": "GB", "bo": "SE"}, {"ada": "FR", "bo": None, "chen": "SG"}]


def filter_and_map():
    return [(o["customer"], o["id"], o["cents"] / 100) for o in ORDERS if o["cents"] >= 10_000]


def tumbling_windows():
    cents = Counter()
    for order in ORDERS:
        cents[at(order["minute"] // 60 * 60)] += order["cents"]
    return cents.items()


def sliding_windows():
    starts = (o["minute"] // 15 * 15 - back for o in ORDERS for back in (0, 15, 30, 45))
    return Counter(map(at, starts)).items()


def session_windows():
    visits, last = [], None
    for customer, minute in sorted((order["customer"], order["minute"]) for order in ORDERS):
        if last is None or last[0] != customer or minute - last[1] > 20:
            visits.append([customer, at(minute), 0])
        visits[-1][2] += 1
        last = customer, minute
    return map(tuple, visits)


def stream_stream_join():
    in_time = {o["id"] for o in ORDERS if PAID.get(o["id"], 10**9) <= o["minute"] + 30}
    joined = [(o["id"], at(PAID[o["id"]]) if o["id"] in in_time else None) for o in ORDERS]
    return [*joined, (CLOSING["id"], at(CLOSING["minute"]))]


def stream_table_join():
    return [
        (order["id"], COUNTRIES[index >= RESTART].get(order["customer"]))
        for index, order in enumerate([*ORDERS, CLOSING])
    ]


def deduplication():
    return {(o["id"], o["customer"], o["cents"], at(o["minute"])) for o in [*ORDERS, CLOSING]}


def custom_state():
    spent, vouchers = Counter(), []
    for part in (ORDERS[:RESTART], ORDERS[RESTART:]):
        for order in sorted(part, key=lambda order: (order["minute"], order["id"])):
            before = spent[order["customer"]]
            spent[order["customer"]] += order["cents"]
            if spent[order["customer"]] // 50_000 != before // 50_000:
                vouchers.append((order["customer"], order["id"]))
    return vouchers


def running_totals():
    cents = Counter()
    for order in [*ORDERS, CLOSING]:
        cents[order["customer"]] += order["cents"]
    return cents.items()


def send(topics, orders, payments, countries):
    orders = [order | {"time": at(order["minute"]).isoformat()} for order in orders]
    topics.send("orders", orders, key=lambda order: order["customer"])
    topics.send("payments", [{"order_id": id, "paid_at": at(m).isoformat()} for id, m in payments])
    for customer, country in countries.items():
        topics.send("customers", [country], key=customer)


def written(topics, out, job):
    if job == "filter_and_map":
        messages = topics.read("large-orders")
        return [(each.key().decode(), *json.loads(each.value()).values()) for each in messages]
    return [tuple(row.values()) for row in pq.read_table(out / job).to_pylist()]


ANSWERS = [
    filter_and_map,
    tumbling_windows,
    sliding_windows,
    session_windows,
    stream_stream_join,
    stream_table_join,
    deduplication,
    custom_state,
    running_totals,
]


def test_every_example_has_an_answer():
    assert {path.stem for path in EXAMPLES.glob("*.py")} == {"shop", *(a.__name__ for a in ANSWERS)}


@pytest.mark.millweir_only
@pytest.mark.timeout(400)
@pytest.mark.parametrize("answer", ANSWERS)
def test_an_example_gives_its_answer_across_a_restart(
    answer, spark, start_broker, tmp_path, monkeypatch, request
):
    job = answer.__name__
    topics = Topics(start_broker().bootstrap_servers, "shop")
    for name in ("orders", "payments", "customers"):
        topics.create(2, name)
    monkeypatch.setenv("MILLWEIR_BOOTSTRAP", topics.bootstrap)
    monkeypatch.setattr(sys, "argv", [job, "--once", "--out", str(tmp_path)])
    monkeypatch.syspath_prepend(EXAMPLES)
    request.addfinalizer(lambda: spark.conf.unset("spark.sql.streaming.stateStore.providerClass"))
    early = {(id, minute) for id, minute in PAID.items() if minute < ORDERS[RESTART]["minute"]}
    late = PAID.items() - early | {(CLOSING["id"], CLOSING["minute"])}

    send(topics, ORDERS[:RESTART], early, COUNTRIES[0])
    runpy.run_path(str(EXAMPLES / f"{job}.py"), run_name="__main__")
    commits = tmp_path / "checkpoints" / job / "commits"
    for file in commits.glob(f"*{max(path.name for path in commits.iterdir())}*"):
        file.unlink()
    send(topics, [*ORDERS[RESTART:], CLOSING], late, COUNTRIES[1])
    runpy.run_path(str(EXAMPLES / f"{job}.py"), run_name="__main__")

    assert Counter(written(topics, tmp_path, job)) == Counter(answer())


@pytest.mark.millweir_only
def test_the_shop_fills_its_topics(start_broker):
    broker = start_broker()
    run([sys.executable, EXAMPLES / "shop.py", "-b", broker.bootstrap_servers])
    orders = [json.loads(record.value) for record in broker.records("orders")]
    assert len({order["id"] for order in orders}) == 120
    assert {order["customer"].encode() for order in orders} <= {
        record.key for record in broker.records("customers")
    }
