"""`millweir doctor`: what is wrong with this machine or a cluster."""

import typer

from millweir.cli.options import DEFAULT_BOOTSTRAP, Bootstrap, ClientSettings, Output, OutputFormat
from millweir.cli.tables import print_rows
from millweir.failure import MillweirError

app = typer.Typer()


@app.command()
def doctor(
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Check this installation and a cluster. A failed check exits with 1; a warning does not."""
    from millweir.cli.admin.doctor import examine_cluster, examine_machine
    from millweir.cli.connecting import connect

    with connect(bootstrap, extra) as cluster:
        findings = [*examine_machine(), *examine_cluster(cluster)]
    print_rows([finding._asdict() for finding in findings], output)
    for finding in findings:
        if finding.status == "failed":
            raise MillweirError(finding.detail)
