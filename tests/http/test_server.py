"""The HTTP port and the process behind it: where it is, when it runs, and the probes."""

import json
import os
import re
import socket
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import psutil
import pytest

from millweir.server.runtime.reservations import consecutive_ports
from tests.support.http import Http
from tests.support.programs import millweir
from tests.support.serving import serve_process
from tests.support.waiting import has_ended, wait_until


@contextmanager
def serving(directory, *flags, listen="127.0.0.1:0", wait=True):
    """Gives the process, and a function that reads its log."""
    log = directory.with_suffix(".log")
    flags = ["--data-dir", directory, "--listen", listen, *flags]
    with log.open("w") as file, serve_process(*flags, wait=wait, stderr=file) as (process, _):
        yield process, log.read_text


def consoles(log):
    return sorted(re.findall(r"the console is at (http\S+/)", log))


def steady_port():
    """A free port that the system does not hand out, with the one 1000 below it free too."""
    for port in range(23_000, 23_500):
        try:
            with socket.create_server(("127.0.0.1", port)):
                socket.create_server(("127.0.0.1", port - 1000)).close()
        except OSError:
            continue
        return port


def test_the_default_is_1000_below_the_kafka_port_or_else_any(tmp_path):
    port = steady_port()
    with serving(tmp_path / "a", listen=f"127.0.0.1:{port}") as (_, log):
        assert consoles(log()) == [f"http://127.0.0.1:{port - 1000}/"]
    with (
        socket.create_server(("127.0.0.1", port - 1000)),
        serving(tmp_path / "b", listen=f"127.0.0.1:{port}") as (_, log),
    ):
        assert urlsplit(consoles(log())[0]).port != port - 1000


def test_workers_take_consecutive_ports(tmp_path):
    with (
        consecutive_ports("127.0.0.1", 2) as port,
        serving(tmp_path / "data", "--workers=2", f"--http=127.0.0.1:{port}") as (_, log),
    ):
        assert {urlsplit(url).port for url in consoles(log())} == {port, port + 1}


def test_off_listens_on_the_kafka_port_alone(tmp_path):
    with serving(tmp_path / "data", "--http=off") as (process, _):
        sockets = psutil.Process(process.pid).net_connections()
        assert sum(each.status == psutil.CONN_LISTEN for each in sockets) == 1


def test_a_port_that_can_not_be_had_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        for value, cause in ((address, "the port is in use"), ("8092", "is not HOST:PORT")):
            flags = ["--data-dir", tmp_path, "--listen=127.0.0.1:0", "--http", value]
            assert cause in millweir("serve", *flags, check=False).stderr.splitlines()[-1]


def test_the_server_runs_only_on_demand_comes_back_and_ends_with_its_node(start_broker):
    [node] = start_broker(settings={"http.idle.ms": 1500}).nodes
    children = psutil.Process(node.pid).children
    assert children() == []

    def visit():
        with Http(node.console_url) as http:
            assert http.get("readyz").text == "ok\n"
            [server] = children()
            assert server.nice() > os.nice(0) or server.nice() == 19  # searches yield to the node
        return server

    visit()
    wait_until(lambda: not children(), "the idle server to end")
    visit().kill()
    wait_until(lambda: not children(), "the node to notice")
    server = visit()
    node.kill()
    wait_until(lambda: has_ended(server), "the server to end with its node")


@pytest.mark.soak
def test_a_frozen_node_is_not_healthy(start_broker):
    [node] = start_broker().nodes
    with Http(node.console_url) as http:
        assert http.get("healthz").status_code == 200
        node.pause()
        assert http.get("healthz").status_code == 503
        node.resume()
        assert http.get("healthz").status_code == 200


def test_a_node_that_waits_for_its_metadata_is_healthy_but_not_ready(tmp_path):
    with ExitStack() as stack:
        port = stack.enter_context(consecutive_ports("127.0.0.1", 1))
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        store = f"--metadata=etcd://127.0.0.1:{silent.getsockname()[1]}/c"
        flags = [store, "--node-id=1", f"--http=127.0.0.1:{port}"]
        process, _ = stack.enter_context(serving(tmp_path / "data", *flags, wait=False))
        sockets = psutil.Process(process.pid).net_connections
        wait_until(
            lambda: any(
                each.laddr.port == port and each.status == psutil.CONN_LISTEN for each in sockets()
            ),
            "the port",
        )
        http = stack.enter_context(Http(f"http://127.0.0.1:{port}/"))
        assert (http.get("healthz").status_code, http.get("readyz").status_code) == (200, 503)


def test_metrics_work_where_the_advertised_address_leads_nowhere_from_inside(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        behind_nat = f"--advertise=127.0.0.1:{unused.getsockname()[1]}"
        with serving(tmp_path / "data", behind_nat) as (_, log), Http(consoles(log())[0]) as http:
            assert http.scrape()("millweir_ready") == 1


def test_json_logs_hold_one_object_on_each_line(tmp_path):
    with serving(tmp_path / "data", "--node-id=7", "--set=logging.format=json") as (_, log):
        pass
    lines = [json.loads(line) for line in log().splitlines()]
    assert {(line["node"], line["level"]) for line in lines} == {(7, "info")}
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", lines[0]["time"])
    assert any("is serving" in line["message"] for line in lines)
