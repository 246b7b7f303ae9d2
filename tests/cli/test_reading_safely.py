"""Our own readers pass over no record in silence, and give out no damaged one."""

import pytest

from millweir.client import records
from millweir.client.cluster import Cluster
from millweir.client.ranges.fetching import fetch
from millweir.failure import MillweirError
from millweir.pipelines.options import Options
from millweir.pipelines.source.batch import bounded_ranges
from millweir.pipelines.source.settings import ReadSettings
from millweir.records.build import Record
from millweir.testing.topics import read_topic
from tests.support.damaging_proxy import damaging_proxy
from tests.support.programs import millweir
from tests.support.spark import Topics

# librdkafka, which goes on from a wrong place after a bad batch, aborts on these zeros.
VALUES = [b"first", b"amount=100" + bytes(500), b"last" * 200]


@pytest.fixture
def topic(shared_broker, unique_name):
    shared_broker.create_topic(unique_name)
    with Cluster(shared_broker.bootstrap_servers) as cluster:
        for value in VALUES:
            records.write(cluster, unique_name, 0, [Record(None, value)])
    return unique_name


@pytest.fixture
def damaging(shared_broker):
    with damaging_proxy(shared_broker.bootstrap_servers, b"amount=100", b"amount=900") as address:
        yield address


def test_consume_stops_at_a_damaged_batch_and_its_group_stays_there(damaging, topic, own_cli):
    reading = ("consume", topic, "--group", topic, "--to", "end")
    done = millweir(*reading, "-b", damaging, check=False)
    assert (done.returncode, done.stdout) == (1, "first\n")
    assert f"cannot read {topic}-0 at offset 1: " in done.stderr
    assert own_cli.text(*reading).encode().splitlines() == VALUES[1:]


def test_the_fixture_and_the_source_of_spark_and_sinks_name_a_damaged_batch(damaging, topic):
    with pytest.raises(MillweirError, match=f"{topic}-0 at offset 1"):
        list(read_topic([damaging], topic))
    settings = ReadSettings.of(Options({"kafka.bootstrap.servers": damaging, "subscribe": topic}))
    with Cluster(damaging) as cluster, pytest.raises(MillweirError, match=f"{topic}-0 .* offset 1"):
        list(fetch(cluster, *bounded_ranges(cluster, settings), settings.fetching))


@pytest.mark.parametrize("way_on", ["seek", "reset"])
def test_consume_stops_at_records_that_were_deleted_before_its_group_read_them(
    topic, own_cli, way_on
):
    reading = ["consume", topic, "--group", topic, "--to", "end"]
    assert own_cli.text(*reading, "-n", 1) == "first\n"
    Topics(own_cli.address, topic).delete_before(topic, 0, 2)
    gap = f"offsets 1 to 1 of {topic}-0 were deleted before they were read"
    status, out, err = own_cli.run(*reading)
    assert (status, out) == (1, "")
    assert gap in err
    if way_on == "seek":
        own_cli.text(*err.partition("run: millweir ")[2].split(), "--yes")
    else:
        reading += ["-X", "auto.offset.reset=earliest"]
    status, out, err = own_cli.run(*reading)
    assert (status, out.encode().splitlines()) == (0, VALUES[2:])
    assert (gap in err) == (way_on == "reset")
