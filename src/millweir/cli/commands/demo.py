"""`millweir demo`: orders through a broker and Spark, into daily totals."""

import os
from pathlib import Path
from typing import Annotated

import typer

from millweir.client.config_file import CLIENT_CONFIG
from millweir.failure import MillweirError
from millweir.paths import local_path
from millweir.pipelines.requirements import require_java, require_pyspark

app = typer.Typer()


@app.command()
def demo(
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Orders to send in place of generated ones: Parquet, CSV or JSON Lines with the"
            " columns InvoiceDate, Country, Quantity and UnitPrice.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Leave the totals in DIR/revenue, as Parquet."),
    ] = None,
    once: Annotated[
        bool, typer.Option("--once", help="End when all orders are counted, not at Ctrl-C.")
    ] = False,
) -> None:
    """Start a broker, stream orders through it into Spark, and show the revenue by day."""
    data, out = data and local_path(data, "--data"), out and local_path(out, "--out")
    if data is not None and not data.exists():
        raise MillweirError(f"there is no file {data}")
    os.environ.pop(CLIENT_CONFIG, None)  # It is for the user's cluster, and the demo has its own.
    require_pyspark()
    require_java()
    from millweir.cli.demo.show import Show

    raise typer.Exit(Show(data, out, once).run())
