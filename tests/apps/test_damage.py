"""A batch that was damaged on its way stops an app's readers, and reaches none of its code."""

import pytest

from millweir.apps import App, MillweirError
from tests.support.damaging_proxy import damaging_proxy
from tests.support.waiting import wait_until

pytestmark = pytest.mark.millweir_only


@pytest.fixture
def misled(bootstrap):
    with damaging_proxy(bootstrap, b'"cents":100', b'"cents":900') as address, App(address) as app:
        yield app


def test_a_table_refuses_a_damaged_row(app, misled, unique_name):
    app.table(unique_name)["ada"] = {"cents": 100}
    with pytest.raises(MillweirError, match=f"{unique_name}-0 came damaged"):
        misled.table(unique_name).get("ada")


@pytest.mark.parametrize("kind", ["group", "queue"])
def test_a_worker_stops_at_a_damaged_record_and_leaves_it_to_the_next(app, misled, topics, kind):
    name, seen = topics.create(), []
    app.publish(name, {"cents": 100})
    for each in misled, app:
        each.worker(name, **{kind: name})(lambda message: seen.append(message.value["cents"]))
    with pytest.raises(MillweirError, match=f"{name}-0 came damaged"):
        misled.run()
    app.start()
    assert wait_until(lambda: seen, "the record", 20) == [100]
