"""A source table's truncation removes a sink's own rows, and nobody else's."""

import pytest

from millweir.failure import MillweirError
from tests.connectors.sinks.test_debezium import event
from tests.support.sink_connector import KINDS


def truncate(topics, topic, lsn):
    for partition in (0, 1):
        event(topics, topic, "t", lsn, partition)


@pytest.mark.parametrize("key", [("n",), None])
@pytest.mark.parametrize("kind", KINDS)
def test_a_truncation_spares_the_rows_that_others_wrote(topics, sink_to, kind, key):
    sink = sink_to(kind, topic := topics.create(2))
    for n in (1, 2, 4):
        event(topics, topic, "c", 10, n % 2, key, n=n)
    event(topics, topic, "d", 11, 0, key, before={"n": 4})
    sink.copy()
    sink.table.write(None, [(4,)], writer="another")  # a row that the sink once had
    truncate(topics, topic, 20)
    for n in (2, 5):
        event(topics, topic, "c", 30, n % 2, key, n=n)
    assert sink.rows() == [(2,), (4,), (5,)]
    sink.table.write(None, [(1,)], writer="another")
    truncate(topics, topic, 40)
    assert sink.rows() == [(1,), (4,)]


def test_a_sink_that_cannot_tell_its_rows_stops_until_it_owns_the_table(topics, sink_to):
    sink = sink_to("parquet", topic := topics.create(2))
    for id in (1, 2):
        event(topics, topic, "c", 10, id=id)
    sink.copy()
    topics.delete_before(topic, 0, 1)
    truncate(topics, topic, 20)
    event(topics, topic, "c", 30, id=3)
    with pytest.raises(MillweirError, match=r"first records are gone.*owns_table = true"):
        sink.copy()
    assert sink.table.rows() == [(1,), (2,)]
    assert sink.rows(owns_table=True) == [(3,)]
