"""`millweir run`: a plain PySpark job, on our session."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from millweir.cli.connecting import identity
from millweir.cli.interrupt import INTERRUPTED
from millweir.cli.options import DEFAULT_BOOTSTRAP, Bootstrap, key_values
from millweir.cli.restarting import Attempt, Restarter
from millweir.cli.spark_options import Master, SparkSettings
from millweir.client.brokers import Brokers
from millweir.client.cluster import parse_bootstrap
from millweir.connectors.jobs import own_group
from millweir.failure import MillweirError
from millweir.pipelines import session
from millweir.pipelines.requirements import require_pyspark

app = typer.Typer()


@app.command(context_settings={"ignore_unknown_options": True})
def run(
    job: Annotated[Path, typer.Argument(metavar="JOB.py", help="A PySpark script.")],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(help="The script's arguments. Put -- before any that look like ours."),
    ] = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Start it again whenever it fails, after a pause.")
    ] = False,
    job_name: Annotated[
        str | None, typer.Option(help="Its name beside its lag. By default the script's.")
    ] = None,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    master: Master = None,
    conf: SparkSettings = None,
) -> None:
    """Run a PySpark job, and wait for the streams that it starts."""
    if not job.is_file():
        raise MillweirError(f"there is no file {job}")
    name, config = job_name or job.stem, key_values(conf, "--conf")
    require_pyspark()
    if restart:
        parse_bootstrap(bootstrap)
        flags = [f"--job-name={name}", f"--bootstrap={bootstrap}"]
        flags += [f"--master={master}"] * bool(master) + [f"--conf={each}" for each in conf or ()]
        command = [sys.executable, "-m", "millweir", "run", *flags, "--", str(job)]
        client_id, security = identity(None)
        brokers = Brokers(bootstrap, client_id, security=security)
        raise typer.Exit(Restarter(name, [*command, *(arguments or ())], brokers).run())
    os.environ["MILLWEIR_BOOTSTRAP"] = bootstrap
    if master and master.startswith("sc://"):  # for the script's own getOrCreate()
        os.environ["SPARK_REMOTE"] = master
    try:
        _run_once(job, arguments or [], name, master, config)
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None


def _run_once(
    job: Path, arguments: list[str], name: str, master: str | None, config: dict[str, str]
) -> None:
    from millweir.pipelines.job import cause_of, run_job
    from millweir.pipelines.source.lag import LagListener

    attempt = Attempt.of_this_process(LagListener.groups)
    try:
        spark = session(name, master=master, config=config)
        run_job(spark, job, arguments, own_group(name) if attempt else None)
    except (Exception, SystemExit) as error:
        if attempt:
            attempt.report(cause_of(error))
        raise
    if attempt:
        attempt.report()
