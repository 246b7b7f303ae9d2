"""`millweir connector`: run sources and sinks, and see how they are doing."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from millweir.cli.interrupt import stop_on_signal
from millweir.cli.options import (
    DEFAULT_BOOTSTRAP,
    Bootstrap,
    ClientSettings,
    Output,
    OutputFormat,
    key_values,
)
from millweir.cli.tables import print_rows
from millweir.failure import MillweirError

app = typer.Typer(help="Copy files and databases into topics, and topics into tables.")


@app.command()
def run(
    file: Annotated[Path, typer.Argument(metavar="FILE.toml")],
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="By default, all of them.")
    ] = None,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
) -> None:
    """Run the sources and sinks in a file until Ctrl-C, restarting those that fail."""
    from millweir.connectors import runner
    from millweir.connectors.config import read_connectors

    connectors = read_connectors(file)
    for name in names or ():
        if name not in connectors:
            raise MillweirError(f"{file} has no connector {name}; it has {', '.join(connectors)}")
    chosen = {name: connectors[name] for name in names or connectors}
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("millweir").setLevel(logging.INFO)
    runner.run(chosen, bootstrap, key_values(extra), file.resolve().parent, stop_on_signal())


@app.command("list")
def list_connectors(
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Show the state of every connector that has run against this cluster."""
    from millweir.connectors.status import statuses

    columns = ("kind", "state", "records", "dead_letters", "restarts", "host", "detail")
    rows = [
        {"name": name, **{column: getattr(status, column) for column in columns}}
        for name, status in statuses(bootstrap, key_values(extra)).items()
    ]
    print_rows(rows, output)
