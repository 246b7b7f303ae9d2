"""What `millweir connector verify` prints."""

from __future__ import annotations

import msgspec

from millweir.cli.options import OutputFormat, print_json
from millweir.cli.tables import counted, print_section, printable
from millweir.connectors.verify.report import Report
from millweir.connectors.verify.tally import RANGES

EXIT_STATUSES = {"equal": 0, "different": 3, "undecided": 4}
_MAX_VALUE = 80


def print_report(report: Report, output: OutputFormat) -> None:
    if output is OutputFormat.JSON:
        print_json({"result": report.result, **msgspec.to_builtins(report)})
        return
    for line in (_verdict(report), *_notes(report)):
        print(printable(line))
    rows = [
        {
            "problem": each.problem + (f" x{each.rows}" if each.rows > 1 else ""),
            "key": " ".join(f"{name}={_short(value)}" for name, value in each.key.items()),
            "columns": each.columns,
        }
        for each in report.keys
    ]
    print_section(rows)


def _verdict(report: Report) -> str:
    sink, source = report.sink, report.source
    if report.result == "equal":
        return f"{sink} equals {source}: {counted(report.source_rows, 'row')}."
    found = f"{report.missing:,} missing, {report.extra:,} extra and {report.changed:,} changed"
    if report.result == "undecided":
        return f"Can't tell whether {sink} equals {source}" + (
            f": {found}." if report.keys else "."
        )
    return (
        f"{sink} differs from {source}: {found}, in {report.ranges_that_differ:,} of {RANGES:,} "
        f"key ranges. It has {counted(report.sink_rows, 'row')} for {report.source_rows:,}."
    )


def _notes(report: Report) -> list[str]:
    counts = {
        "Rows that changed meanwhile, and were compared with the topic": report.changed_meanwhile,
        "Extra rows that were not judged": report.ignored_rows,
        "Records that are no row": report.unreadable_records,
        "Dead letters": report.dead_letters,
    }
    notes = [f"Note: {doubt}." for doubt in report.doubts]
    notes += [f"{what}: {count:,}." for what, count in counts.items() if count]
    if report.extra and report.has_other_writers:
        notes.append("Other jobs have written to the table; --ignore-extra passes over their rows.")
    if sum(each.rows for each in report.keys) < report.missing + report.extra + report.changed:
        notes.append("--max-keys names more of them.")
    return notes


def _short(value: object) -> str:
    text = "null" if value is None else str(value)
    return text if len(text) <= _MAX_VALUE else text[: _MAX_VALUE - 3] + "..."
