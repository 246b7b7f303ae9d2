"""The options that every client command takes, and how `--output json` prints.

def show(bootstrap: Bootstrap = DEFAULT_BOOTSTRAP, extra: ClientSettings = None,
         output: Output = OutputFormat.TEXT) -> None: ...
"""

import json
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated

import typer

from millweir.cli.terminal import escaped
from millweir.failure import MillweirError

DEFAULT_BOOTSTRAP = "127.0.0.1:9092"


class OutputFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


Bootstrap = Annotated[
    str,
    typer.Option(
        "--bootstrap",
        "-b",
        envvar="MILLWEIR_BOOTSTRAP",
        metavar="HOST:PORT",
        help="A broker to connect to, or several with commas between.",
    ),
]
ClientSettings = Annotated[
    list[str] | None,
    typer.Option("-X", metavar="KEY=VALUE", help="A client setting. May be repeated."),
]
SchemaRegistryUrl = Annotated[
    str | None,
    typer.Option(
        "--schema-registry-url",
        envvar="MILLWEIR_SCHEMA_REGISTRY_URL",
        metavar="URL",
        help="Another schema registry than the cluster's own.",
    ),
]
Output = Annotated[
    OutputFormat,
    typer.Option("--output", "-o", help="With json, rows are printed as JSON Lines."),
]
Set = Annotated[
    list[str] | None,
    typer.Option(
        "--set", "--config", "-c", metavar="KEY=VALUE", help="A setting. May be repeated."
    ),
]
Unset = Annotated[
    list[str] | None,
    typer.Option("--unset", metavar="KEY", help="Back to its default. May be repeated."),
]


def key_values(pairs: Iterable[str] | None, flag: str = "-X") -> dict[str, str]:
    """The KEY=VALUE arguments of a repeated flag. A value may be empty, or hold `=`."""
    values = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise MillweirError(f"{flag} takes KEY=VALUE, not {pair!r}")
        values[key.strip()] = value
    return values


def print_json(value: object) -> None:
    """One row, or a single object, on one line."""
    print(escaped(json.dumps(value, ensure_ascii=False)))
