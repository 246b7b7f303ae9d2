"""Each type's values arrive in each kind of sink, or the sink says that it does not fit."""

import psycopg
import pytest

from tests.support.waiting import wait_until
from tests.system.copies import samples
from tests.system.copies.samples import BEYOND_LAKES, BUILT_IN, TYPES, quoted, sample
from tests.system.copies.world import KINDS, PATIENCE_S, new_world

_LAKES = ("parquet", "delta")
_ROWS = 60
"""Enough for each sample to come up, alone and in an array."""


def test_the_samples_have_every_built_in_type_that_takes_a_value(postgres_server):
    database = postgres_server.new_database()
    others = database.execute(
        "SELECT typname FROM pg_type t WHERE typnamespace = 'pg_catalog'::regnamespace"
        " AND typtype IN ('b', 'r', 'm')"
        " AND NOT EXISTS (SELECT FROM pg_type WHERE typarray = t.oid)"
        " AND oid <> ALL (%s::text[]::regtype[])",
        [list(BUILT_IN)],
    )
    assert others
    for (name,) in others:
        with pytest.raises(psycopg.errors.FeatureNotSupported):
            database.execute(f"SELECT ''::{name}")


def _every_type(name, key, *, is_wild=False):
    """Statements that make and fill a table, and later ones that change it."""
    kinds = [kind + suffix for kind in TYPES for suffix in ("", "[]")]
    columns = ", ".join(f"{quoted(kind + '.')} {kind}" for kind in kinds)
    values = ", ".join(sample(kind, "n", is_wild=is_wild) for kind in kinds)
    insert = f"INSERT INTO {name} SELECT n, 0, {values} FROM generate_series"
    first = [
        f"CREATE TABLE {name} (n int4 {key}, u int4, {columns})",
        f"ALTER TABLE {name} REPLICA IDENTITY {'DEFAULT' if key else 'FULL'}",
        f"{insert}(1, {_ROWS}) n",
    ]
    return first, [
        f"{insert}({_ROWS + 1}, {2 * _ROWS}) n",
        f"UPDATE {name} SET u = 1 WHERE n % 2 = 0",
    ]


def _beyond_lakes():
    """Each such value in a row of its own, and a last row that fits."""
    columns = ", ".join(f"{quoted(kind + '.')} {kind}" for kind in BEYOND_LAKES)
    values = [(kind, value) for kind, each in BEYOND_LAKES.items() for value in each]
    return [
        f"CREATE TABLE beyond (n serial PRIMARY KEY, fits bool DEFAULT false, {columns})",
        *(
            f"INSERT INTO beyond ({quoted(kind + '.')}) VALUES ('{value}')"
            for kind, value in values
        ),
        "INSERT INTO beyond (fits) VALUES (true)",
    ]


@pytest.mark.timeout(600)
def test_each_value_arrives_by_snapshot_and_by_log(tmp_path, source_server, postgres_server):
    source = source_server.new_database()
    tables = {
        "keyed": (_every_type("keyed", "PRIMARY KEY"), KINDS),
        "keyless": (_every_type("keyless", ""), KINDS),
        "wild": (_every_type("wild", "", is_wild=True), ["postgres"]),
        "beyond": ((_beyond_lakes(), []), ["postgres"]),
    }
    with new_world(None, tmp_path, source, postgres_server.new_database()) as world:
        samples.install(source)
        world.sources["shop"] = {"type": "postgres", "url": source.url, "tables": list(tables)}
        for name, ((first, _), kinds) in tables.items():
            source.execute(";".join(first))
            world.add_sinks(name, f"shop.public.{name}", name, kinds)
        for kind in _LAKES:
            letters = {"dead_letter_topic": f"letters-{kind}"}
            [sink] = world.add_sinks("aside", "shop.public.beyond", "beyond", [kind], **letters)
            sink.where = "fits"
        copying = list(world.sinks)
        stopping = world.add_sinks("stops", "shop.public.beyond", "beyond", _LAKES)
        world.start()
        world.await_copies(copying)
        for (_, later), _ in tables.values():
            source.execute(";".join(later))
        world.await_copies(copying)

        for kind in _LAKES:
            assert len(world.broker.records(f"letters-{kind}")) == sum(
                map(len, BEYOND_LAKES.values())
            )
        for sink in stopping:

            def has_stopped(sink=sink):
                return any("numeric(10,2)." in cause for cause in world.failures()[sink.name])

            wait_until(has_stopped, f"{sink.name} to name the column", PATIENCE_S)
            assert "dead_letter_topic" in world.failures()[sink.name][-1]
