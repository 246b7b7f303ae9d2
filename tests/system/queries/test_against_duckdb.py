"""Followed queries, cut into random micro-batches and restarted, leave what DuckDB computes."""

import os
from collections import Counter
from contextlib import ExitStack
from random import Random

import pytest

from millweir.failure import MillweirError
from millweir.pipelines.sql import tables
from millweir.pipelines.sql.output import Into
from tests.system.queries.following import following, forget_last_commit
from tests.system.queries.generator import generate
from tests.system.queries.history import COLUMNS, History

pytestmark = [pytest.mark.spark, pytest.mark.timeout(900)]

_FIRST_SEED = int(os.environ.get("MILLWEIR_FIRST_SEED", "0"))
EVERYDAY = [
    ("stream", "having", "topic", True),
    ("lookup", "rows", "parquet", True),
    ("latest", "rows", "delta", True),
    ("stream", "groups", "postgres", True),
]
REFUSED = [
    ("stream", "having", "topic", False),
    ("two streams", "rows", "parquet", True),
    ("stream", "groups and rows", "parquet", False),
]


@pytest.fixture
def judge(spark, topics, new_target, tmp_path, monkeypatch):
    def run(random, query, rounds):
        history, target, checkpoint = (
            History(random, topics),
            new_target(query.target),
            tmp_path / "c",
        )
        used = {name: topic for name, topic in history.names.items() if f"{{{name}}}" in query.text}
        text = query.text.format(as_of="", **{name: f"`{topic}`" for name, topic in used.items()})
        schemas = {
            topic: ", ".join(map(" ".join, COLUMNS[name].items()))
            for name, topic in used.items()
            if random.random() < 0.5
        }
        latest = frozenset(used[name] for name in query.latest)
        options = tables.QueryOptions(topics.options(), follow=True, schemas=schemas, latest=latest)
        into = Into(target.address, target.table, ",".join(query.key) or None)
        print(query)
        history.add(used, changes_couriers=True, may_grow=True)
        if query.is_refused:
            with (
                pytest.raises(MillweirError, match=r"^the query cannot be followed: .+; .+"),
                following(spark, text, options, into, checkpoint) as catch_up,
            ):
                catch_up()
            assert target.rows() == []
            return
        with ExitStack() as running:
            catch_up = None
            for left in reversed(range(rounds)):
                if catch_up is None:
                    monkeypatch.setattr(tables, "_RECORDS_A_BATCH", random.choice([8, 15, 1000]))
                    job = following(spark, text, options, into, checkpoint)
                    catch_up = running.enter_context(job)
                catch_up()
                require_same(query, target, history.answer(query))
                if not left:
                    break
                repeats_a_batch = False
                if random.random() < 0.6:
                    running.close()
                    catch_up, repeats_a_batch = None, random.random() < 0.5
                if repeats_a_batch:
                    forget_last_commit(checkpoint)
                history.add(used, changes_couriers=not repeats_a_batch, may_grow=catch_up is None)

    return run


def require_same(query, target, answer):
    found = target.rows()
    if query.shape == "rows" and "latest" not in query.source:
        if target.kind == "topic":
            assert Counter(row for _, row in target.records()) == Counter(answer)
        if query.source in ("two streams", "union") and query.key:
            return  # rows of two topics have no order
        if query.key:
            answer = {row[0]: row for row in sorted(answer, key=lambda row: row[-1])}.values()
    elif target.kind == "topic":  # a group's last record counts
        last = (
            {row[0]: row for _, row in target.records()}
            if not query.key
            else dict(target.records())
        )
        found = filter(None, last.values())
    assert Counter(found) == Counter(answer)


@pytest.mark.parametrize("kind", EVERYDAY + REFUSED, ids=lambda kind: "-".join(map(str, kind)))
def test_a_query_of_this_kind(judge, kind):
    random = Random(repr(kind))
    query = generate(random, *kind)
    assert query.is_refused == (kind in REFUSED)
    judge(random, query, rounds=3)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(_FIRST_SEED, _FIRST_SEED + 200))
def test_any_query(judge, seed):
    random = Random(seed)
    judge(random, generate(random), rounds=random.randint(2, 4))
