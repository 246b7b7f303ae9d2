"""Prints rows: a table for people, JSON Lines for scripts."""

from collections.abc import Iterable, Mapping, Sequence

from millweir.cli.options import OutputFormat, print_json


def print_rows(rows: Sequence[Mapping[str, object]], output: OutputFormat) -> None:
    """Rows that all have the same keys."""
    if output is OutputFormat.JSON:
        for row in rows:
            print_json(row)
    elif rows:
        header = [key.replace("_", " ").upper() for key in rows[0]]
        print_table(header, (list(row.values()) for row in rows))
    else:
        print("None.")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The one place that aligns columns. It never wraps or cuts a cell, so scripts can split it."""
    lines = [list(header), *([cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def print_fields(fields: Mapping[str, object]) -> None:
    """The facts about one thing, one a line."""
    first, *rest = ((_label(name), cell(v)) for name, v in fields.items())
    print_table(first, rest)


def _label(name: str) -> str:
    return "ACLs" if name == "acls" else name.replace("_", " ").capitalize()


def print_section(rows: Sequence[Mapping[str, object]]) -> None:
    """A table under what was printed before, if it has any rows."""
    if rows:
        print()
        print_rows(rows, OutputFormat.TEXT)


def print_settings(values: Mapping[str, str | None] | None) -> None:
    print_section([{"setting": name, "value": value} for name, value in (values or {}).items()])


def print_outcome(row: Mapping[str, object], sentence: str, output: OutputFormat) -> None:
    if output is OutputFormat.JSON:
        print_json(row)
    else:
        print(printable(sentence))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Quoted and escaped if it has control characters, which a terminal would obey."""
    return text if text.isprintable() else repr(text)


def cell(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(cell, value)) or "-"
    return "-" if value is None else printable(str(value))
