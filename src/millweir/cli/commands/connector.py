"""`millweir connector`: run sources and sinks, see how they are doing, and steer them."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from millweir.cli.confirmation import Yes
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

app = typer.Typer(help="Copy files and databases into topics, and topics into tables.")

Named = Annotated[list[str], typer.Argument(metavar="[FILE.toml] NAME")]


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
    from millweir.connectors.config import named, read_connectors

    connectors = read_connectors(file)
    chosen = {name: named(connectors, name, file) for name in names or connectors}
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("millweir").setLevel(logging.INFO)
    runner.run(chosen, bootstrap, key_values(extra), file.resolve().parent, stop_on_signal())


@app.command("list")
def list_connectors(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE.toml]", help="Measure the slots of its sources now."),
    ] = None,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Show the state of every connector that has run against this cluster."""
    from millweir.cli.admin import connectors

    print_rows(connectors.listed(file, bootstrap, key_values(extra), output), output)


@app.command()
def pause(
    words: Named,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Stop a connector wherever it runs, and keep it stopped until `resume`."""
    from millweir.cli.admin import connectors

    with connectors.controlling(words, bootstrap, key_values(extra)) as control:
        connectors.pause(control, output)


@app.command()
def resume(
    words: Named,
    yes: Yes = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Let a paused connector go on, a failing one try again now, or a removed one start anew."""
    from millweir.cli.admin import connectors

    with connectors.controlling(words, bootstrap, key_values(extra)) as control:
        connectors.resume(control, yes, output)


@app.command()
def resnapshot(
    words: Annotated[list[str], typer.Argument(metavar="[FILE.toml] NAME [TABLE]...")],
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Have a PostgreSQL source read its tables again, by default all of them."""
    from millweir.cli.admin import connectors

    named, tables = connectors.split(words)
    with connectors.controlling(named, bootstrap, key_values(extra)) as control:
        connectors.resnapshot(control, tables, output)


@app.command()
def remove(
    words: Named,
    keep_slot: Annotated[
        bool, typer.Option("--keep-slot", help="Leave PostgreSQL alone, as when it is gone.")
    ] = False,
    yes: Yes = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Retire a connector: drop its slot, publication and position. Topics and tables stay."""
    from millweir.cli.admin import connectors

    with connectors.controlling(words, bootstrap, key_values(extra)) as control:
        connectors.remove(control, keep_slot, yes, output)


@app.command()
def verify(
    file: Annotated[Path, typer.Argument(metavar="FILE.toml")],
    name: Annotated[str, typer.Argument(metavar="SINK")],
    topics: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TOPIC]...", help="Of a sink with a pattern. By default, all."),
    ] = None,
    timeout: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="For a connector to catch up.")
    ] = 300,
    max_keys: Annotated[int, typer.Option(min=1, help="Name this many that differ.")] = 100,
    ignore_extra: Annotated[
        bool, typer.Option("--ignore-extra", help="Pass over rows that the source lacks.")
    ] = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Compare a sink with its source. Exits with 3 if they differ, and 4 if it can't be told."""
    from millweir.cli.admin.verification import EXIT_STATUSES, print_report
    from millweir.connectors.verify import run
    from millweir.connectors.verify.comparison import Limits

    limits = Limits(timeout, max_keys, ignore_extra)
    results = set()
    for report in run.verify(file, name, topics or (), bootstrap, key_values(extra), limits):
        print_report(report, output)
        results.add(report.result)
    raise typer.Exit(EXIT_STATUSES[max(results, key=["equal", "undecided", "different"].index)])
