"""`millweir serve`. It parses its own flags, because Typer would double its start-up time."""

from __future__ import annotations

import argparse
import gc
import os
from contextlib import nullcontext
from pathlib import Path

from millweir.cli.server_config import read_settings, refuse_exposure
from millweir.failure import MillweirError
from millweir.server.metadata.settings import Settings
from millweir.server.metadata.settings.cluster import DEFAULT_REPLICATION_FACTOR
from millweir.server.metadata.settings.history import REMOTE_STORAGE_URL
from millweir.server.metadata.settings.security import for_a_child
from millweir.server.runtime import data_dir
from millweir.server.runtime.logs import start_logging
from millweir.server.runtime.process import format_address, own_host_id

_MAX_WORKERS = 64
_OFF = "off"


def main(arguments: list[str]) -> None:
    """Run a broker, or several."""
    flags = _parser().parse_args(arguments)
    settings = read_settings(flags.config, flags.set)
    data_dir.refuse_bucket_inside(flags.data_dir, settings[REMOTE_STORAGE_URL])
    if not flags.allow_unauthenticated:
        refuse_exposure(flags.listen[0], "--listen", settings)
        if isinstance(flags.http, tuple):
            refuse_exposure(flags.http[0], "--http", settings)
    if flags.workers > 1:
        start_logging(settings, None, "workers")
        _serve_workers(flags, settings)
    else:
        start_logging(settings, flags.node_id)
        _serve_one(flags, settings)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "millweir serve", description=main.__doc__, allow_abbrev=False, formatter_class=_formatter
    )
    add = parser.add_argument
    add("--data-dir", type=Path, required=True, metavar="DIR", help="where the logs are kept")
    add(
        "--listen",
        type=_address,
        default=("127.0.0.1", 9092),
        metavar="HOST:PORT",
        help="default 127.0.0.1:9092; port 0 picks a free one",
    )
    add(
        "--advertise",
        type=_address,
        metavar="HOST:PORT",
        help="the address that clients are told to use, behind a NAT or a proxy",
    )
    add(
        "--http",
        type=_http,
        metavar="HOST:PORT|off",
        help="the console and /metrics; default 127.0.0.1, 1000 below the --listen port",
    )
    add("--node-id", type=_node_id, metavar="N", help="unique in the cluster; default 1")
    add("--host-id", metavar="NAME", help="its machine; by default known by boot id and hostname")
    add(
        "--metadata",
        metavar="URL",
        help="sqlite:///FILE or etcd://HOST:PORT,.../PREFIX; default: a file in the data directory",
    )
    add("--workers", type=_workers, default=1, metavar="N", help="nodes, on consecutive ports")
    add("--config", type=Path, metavar="FILE", help="settings, as in Kafka's server.properties")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting; may repeat")
    add(
        "--allow-unauthenticated",
        action="store_true",
        help="listen beyond loopback without authentication, on a network that you trust",
    )
    add("--exit-with-stdin", action="store_true", help=argparse.SUPPRESS)
    return parser


def _formatter(prog: str) -> argparse.HelpFormatter:
    """Given no width, argparse imports `shutil` to find one, which slows every start."""
    try:
        columns = os.get_terminal_size().columns or 80
    except OSError:
        columns = 80
    return argparse.HelpFormatter(prog, width=columns - 2)


def _address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not HOST:PORT")
    return host.strip("[]") or "0.0.0.0", int(port)


def _http(text: str) -> tuple[str, int] | str:
    return text if text == _OFF else _address(text)


def _number(text: str, low: int, high: int) -> int:
    if not text.isdecimal() or not low <= int(text) <= high:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from {low} to {high}")
    return int(text)


def _node_id(text: str) -> int:
    return _number(text, 0, 2**31 - 1 - _MAX_WORKERS)


def _workers(text: str) -> int:
    return _number(text, 1, _MAX_WORKERS)


def _serve_one(flags: argparse.Namespace, settings: Settings) -> None:
    gc.disable()  # until the node has started: that makes many objects, and next to no garbage
    from millweir.server.node.node import EVERYWHERE, NodeOptions
    from millweir.server.runtime.companions import HttpPort
    from millweir.server.runtime.serve import serve

    if flags.advertise and (flags.advertise[0] in EVERYWHERE or not flags.advertise[1]):
        raise MillweirError(
            f"no client can reach {format_address(*flags.advertise)}; "
            "give --advertise a real host and port, or leave it out"
        )
    if flags.metadata and flags.node_id is None and not data_dir.holds_a_node(flags.data_dir):
        raise MillweirError("nodes that share --metadata need an id each; pass --node-id N")
    options = NodeOptions(
        node_id=flags.node_id,
        listen_host=flags.listen[0],
        listen_port=flags.listen[1],
        advertise=flags.advertise,
        host_id=flags.host_id or own_host_id(),
        settings=settings,
    )
    http = None if flags.http == _OFF else HttpPort(*flags.http or ())
    serve(flags.data_dir, flags.metadata, options, http, flags.exit_with_stdin)


def _serve_workers(flags: argparse.Namespace, settings: Settings) -> None:
    from millweir.server.runtime.reservations import consecutive_ports
    from millweir.server.runtime.workers import supervise

    directory, count = flags.data_dir, flags.workers
    if data_dir.holds_a_node(directory):
        raise MillweirError(
            f"{directory} holds the data of a single node; leave out --workers, or add nodes to it "
            f"with --metadata {data_dir.own_metadata(directory)}"
        )
    ids = _worker_ids(flags)
    data_dir.refuse_to_pass_over(directory, {id: data_dir.worker_dir(directory, id) for id in ids})
    is_held = data_dir.lock(directory)

    def check_directory() -> None:
        if not is_held():
            raise MillweirError(
                f"the data directory {directory} was removed or replaced while in use; "
                "put it back, and start the nodes again"
            )

    host, port = flags.listen
    with nullcontext(port) if port else consecutive_ports(host, count) as first:
        supervise(
            _arguments_by_node(flags, settings, first), flags.exit_with_stdin, check_directory
        )


def _worker_ids(flags: argparse.Namespace) -> range:
    first = 1 if flags.node_id is None else flags.node_id
    return range(first, first + flags.workers)


def _arguments_by_node(
    flags: argparse.Namespace, settings: Settings, port: int
) -> dict[int, list[str]]:
    directory, count, host = flags.data_dir, flags.workers, flags.listen[0]
    shared = ["--metadata", flags.metadata or data_dir.own_metadata(directory)]
    if flags.host_id:
        shared.append(f"--host-id={flags.host_id}")
    if flags.config:
        shared.append(f"--config={flags.config}")
    if not flags.metadata and not settings.is_set(DEFAULT_REPLICATION_FACTOR):
        # Otherwise a topic made while only the first worker is up would get one replica.
        shared.append(f"--set={DEFAULT_REPLICATION_FACTOR.name}={min(3, count)}")
    if flags.allow_unauthenticated:
        shared.append("--allow-unauthenticated")
    assigned = (assignment.partition("=") for assignment in flags.set)
    assignments, secrets = for_a_child({name.strip(): value for name, _, value in assigned})
    shared += assignments
    os.environ.update(secrets)
    arguments_by_node = {}
    for index, node_id in enumerate(_worker_ids(flags)):
        own = [f"--node-id={node_id}", f"--data-dir={data_dir.worker_dir(directory, node_id)}"]
        own.append(f"--listen={format_address(host, port + index)}")
        if flags.advertise:
            own.append(
                f"--advertise={format_address(flags.advertise[0], flags.advertise[1] + index)}"
            )
        if flags.http == _OFF:
            own.append(f"--http={_OFF}")
        elif flags.http:
            http_host, http_port = flags.http
            own.append(f"--http={format_address(http_host, http_port and http_port + index)}")
        arguments_by_node[node_id] = own + shared
    return arguments_by_node
