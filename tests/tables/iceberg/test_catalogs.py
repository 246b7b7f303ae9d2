"""REST, PostgreSQL and SQLite catalogs: where they are found, and whose keys open the files."""

import json
import os
import pickle
import threading
import time
import traceback
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow as pa
import pytest
from pyiceberg.catalog import load_catalog
from pyiceberg.catalog.rest import RestCatalog

from millweir.buckets.opening import open_bucket
from millweir.failure import MillweirError
from millweir.tables.address import TableAddress
from millweir.tables.iceberg.catalog import CatalogEntry
from millweir.tables.kinds import table_sink
from millweir.tables.sink import TaskAttempt
from millweir.tables.spec import TableSpec
from tests.support.iceberg_table import APPEND, NAME, PAIRS, numbered, store_properties, together
from tools.peer import seaweed

ON_S3 = pytest.mark.parametrize("table", ["iceberg-s3"], indirect=True)


@pytest.mark.parametrize("batches", [2, pytest.param(25, marks=pytest.mark.soak)])
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_jobs_share_a_new_sql_catalog(table, request, database, batches):
    if database == "postgres":
        table.options["catalog"] = request.getfixturevalue("postgres").url
    together(table, 2, batches)


@pytest.fixture
def seaweeds_catalog(table, monkeypatch):
    """Of commits that race on one snapshot, it may acknowledge several."""
    server, bucket = table.s3.server, f"tables-{uuid.uuid4().hex[:12]}"
    assert server.request("PUT", "/buckets", json.dumps({"name": bucket}).encode()).is_success
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", server.catalog_url)
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__PREFIX", bucket)
    table.options = {"into": f"iceberg:{NAME}", "catalog": "lake"}
    table.bucket = lambda: open_bucket(f"s3://{bucket}", "the test")
    table.catalog = load_catalog(
        "rest", uri=server.catalog_url, prefix=bucket, **store_properties(server)
    )


@ON_S3
def test_seaweeds_rest_catalog_keeps_a_table_through_changes_and_expiry(
    table, seaweeds_catalog, caplog
):
    wider = PAIRS.append(pa.field("m", pa.int32()))
    table.change(numbered(0), TableSpec(PAIRS, partition_by=("bucket(2, id)",)), [(0, 0), (1, 0)])
    for number in (1, 1, 2):
        table.change(
            numbered(number), TableSpec(wider, ("id",), keep_snapshots_ms=0), [(1, number, 7)]
        )
    assert table.rows() == table.read_back() == [(0, 0, None), (1, 2, 7)]
    assert (len(table.load().snapshots()), table.leftovers(), caplog.text) == (1, [], "")


@ON_S3
@pytest.mark.parametrize("batches", [3, pytest.param(25, marks=pytest.mark.soak)])
def test_jobs_that_commit_at_one_instant_to_seaweeds_catalog_lose_no_batch(
    table, seaweeds_catalog, monkeypatch, batches
):
    both, commit = threading.Barrier(2), CatalogEntry.commit

    def at_once(*arguments):
        with suppress(threading.BrokenBarrierError):
            both.wait(0.1)
        both.reset()
        return commit(*arguments)

    monkeypatch.setattr(CatalogEntry, "commit", at_once)
    together(table, 2, batches)


@ON_S3
def test_a_writer_that_is_killed_in_a_commit_to_seaweeds_catalog_only_delays_the_next(
    table, seaweeds_catalog, monkeypatch
):
    monkeypatch.setattr("millweir.tables.iceberg.lease.LEASE_S", 0.3)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(RestCatalog, "commit_table", lambda *_: exit())
        table.fill(0)
    started = time.monotonic()
    table.fill(0, 1)
    assert time.monotonic() - started > 0.3
    assert table.rows() == [(0, 0), (1, 0)]


@pytest.fixture
def rest_server():
    """Takes a function from a request's path and headers to a status and JSON."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, answer = server.answer(self.path, self.headers)
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        server.url = f"http://127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


@ON_S3
def test_keys_that_a_catalog_hands_out_come_before_the_environments(
    table, rest_server, monkeypatch
):
    table.fill(0)
    keys = {"prefix": table.place, "config": store_properties(table.s3.server)}
    loaded = {
        "metadata-location": table.load().metadata_location,
        "metadata": json.loads(table.load().metadata.model_dump_json()),
        "storage-credentials": [keys],
    }
    config = {"defaults": {}, "overrides": {}}
    statuses = iter([200, 503])
    rest_server.answer = lambda path, _: (
        next(statuses, 200),
        config if "config" in path else loaded,
    )
    table.options["catalog"] = rest_server.url
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    assert table.read_back() == [(0, 0)]
    loaded["storage-credentials"] = []
    with pytest.raises(MillweirError, match="refuses these credentials"):
        table.read_back()


@ON_S3
def test_a_sink_takes_the_drivers_catalog_and_keys_to_an_executor(table, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYICEBERG_CATALOG__DEFAULT__URI", "sqlite:///catalog.db")
    monkeypatch.setenv("PYICEBERG_CATALOG__DEFAULT__WAREHOUSE", table.place)
    sent = pickle.dumps(table_sink(TableAddress(f"iceberg:{NAME}"), APPEND))
    with monkeypatch.context() as executor:
        executor.chdir(tmp_path.parent)
        executor.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
        for name in [name for name in os.environ if name.startswith("PYICEBERG")]:
            executor.delenv(name)
        sink, rows = pickle.loads(sent), pa.record_batch([[1], [2]], PAIRS)
        staged = sink.stage(iter([rows]), TaskAttempt(numbered(0), 0, 0))
        sink.commit([pickle.loads(pickle.dumps(staged))], numbered(0))
    assert table.rows() == [(1, 2)]
    assert seaweed.SECRET_KEY not in repr(
        [vars(sink), staged, table.source().parts(table.source().now())]
    )


def test_no_message_has_a_catalogs_secret(rest_server, postgres, monkeypatch, caplog):
    secret = "s3cr3t-" + "word"

    def refuse(_, headers):
        return 403, {
            "error": {"message": f"bad {headers['Authorization']}", "type": "", "code": 403}
        }

    rest_server.answer = refuse
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", rest_server.url)
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__TOKEN", secret)
    place = postgres.url.rpartition("@")[2].removeprefix("postgresql://")
    for catalog, complaint in [
        ("lake", r"bad Bearer \*\*\*"),
        (f"postgresql://nobody:{secret}@{place}", "nobody"),
        (f"mysql://nobody:{secret}@{place}", "starts with http://"),
    ]:
        with pytest.raises(MillweirError, match=complaint) as raised:
            table_sink(TableAddress(f"iceberg:{NAME}", catalog=catalog), APPEND).count()
        assert secret not in "".join(traceback.format_exception(raised.value)) + caplog.text


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (
            {"catalog": None},
            "needs a catalog.* sqlite:///lake/catalog.db with the option warehouse",
        ),
        ({"catalog": "postgresql://me:pass@word@127.0.0.1/lake"}, "^write @ as %40 [^@]*$"),
        ({"catalog": "sqlite://"}, "sqlite:///PATH"),
        ({"warehouse": None}, "no warehouse; set the option warehouse"),
        ({"warehouse": "ftp://lake"}, "the option warehouse takes a directory"),
        ({"into": "iceberg:orders"}, "a namespace and a table"),
        ({"into": "iceberg:shop./orders"}, "a namespace and a table"),
    ],
)
def test_a_missing_or_wrong_place_is_explained(table, options, complaint):
    table.options |= options
    with pytest.raises(MillweirError, match=complaint):
        table.fill(0)
