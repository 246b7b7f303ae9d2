"""A followed query finds its checkpoint by what it means."""

import pytest

pytest.importorskip("pyspark")

from millweir.pipelines.sql.output import Into

QUERY = "SELECT id AS n FROM Orders o JOIN b ON o.x <> b.x WHERE s = 'A  b' ORDER BY 1"


def checkpoint(query, key="a,b", **more):
    return Into("postgresql://db/shop", "t", key).checkpoint_for(query, "cluster", **more)


@pytest.mark.parametrize(
    "same",
    [
        "select  ID n\nfrom Orders as O inner join b on O.X!=B.X where S='A  b' order by 1 asc;",
        "SELECT `id` AS n -- why\nFROM `Orders` o /* 'and */ JOIN b ON o.x <> b.x"
        ' WHERE s = "A  b" ORDER BY 1',
    ],
)
def test_spelling_does_not_count(same):
    assert checkpoint(same, "a, b") == checkpoint(QUERY)


def test_texts_topics_and_flags_count():
    changes = [("A  b", "A b"), ("A  b", "a  b"), ("Orders", "orders"), (" b ", " B "), ("<>", "<")]
    queries = [QUERY, *(QUERY.replace(*each) for each in changes), QUERY + " DESC"]
    queries += ["SELECT 1 FROM a, b", "SELECT 1 FROM a, B", "SELECT '--a'", "SELECT '--b'"]
    places = {*map(checkpoint, queries), checkpoint(QUERY, "a"), checkpoint(QUERY, latest=["b"])}
    assert len(places) == len(queries) + 2


def test_the_name_never_changes():
    assert checkpoint(QUERY).name == "1a49666908acfc04"
