"""Avro's schema resolution: how what one schema wrote is read as another.

The registry's verdicts and the decoders both follow these rules, so a schema that is accepted as
compatible can be read. They are the specification's, and one more: a logical type does not turn
into one that gives the same bytes another meaning.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from millweir.schemas.avro.tree import AvroType, Field, place

MAX_PROBLEMS = 100
MAX_COMPARISONS = 500_000

_PROMOTIONS = {
    "int": ("long", "float", "double"),
    "long": ("float", "double"),
    "float": ("double",),
    "string": ("bytes",),
    "bytes": ("string",),
}


def mismatch(reader: AvroType, writer: AvroType) -> str | None:
    """Why no value of `writer` is one of `reader`, without a look inside. Neither is a union."""
    change = f"is written as {writer} and read as {reader}"
    if reader.kind != writer.kind and reader.kind not in _PROMOTIONS.get(writer.kind, ()):
        return f"{change}, and Avro does not promote one to the other (TYPE_MISMATCH)"
    if reader.name and reader.short_name != writer.short_name and writer.name not in reader.aliases:
        return (
            f"is written as {writer.name} and read as {reader.name}; "
            "keep the name, or give the other as an alias (NAME_MISMATCH)"
        )
    if reader.size != writer.size:
        return f"is written as {writer.size} bytes and read as {reader.size} (FIXED_SIZE_MISMATCH)"
    logicals = {reader.logical, writer.logical}
    relabelled = len(logicals) == 2 and (None not in logicals or "decimal" in logicals)
    if relabelled or reader.scale != writer.scale:
        return f"{change}, which would change its values; add a new field (LOGICAL_TYPE_MISMATCH)"
    return None


def match_branches(reader: AvroType, writer: AvroType) -> list[AvroType | str]:
    """For each of the writer's branches, the reader's branch that reads it, or why none does.

    That is the one of the same type, else of the same short name or with it as an alias, else the
    first that it can be promoted to. A type that is no union is its own only branch.
    """
    if reader.kind != "union":
        return [mismatch(reader, branch) or reader for branch in writer.branches]
    exact = {(branch.kind, branch.name): branch for branch in reader.children}
    renamed = {
        (branch.kind, name): branch
        for branch in reversed(reader.children)
        for name in (branch.short_name, *branch.aliases)
    }
    matches: list[AvroType | str] = []
    for branch in writer.branches:
        found = (
            exact.get((branch.kind, branch.name))
            or renamed.get((branch.kind, branch.name))
            or renamed.get((branch.kind, branch.short_name))
            or _promoted(reader, branch)
        )
        if found is None:
            matches.append(
                f"can be written as {branch}, which {reader} lacks (MISSING_UNION_BRANCH)"
            )
        else:
            matches.append(mismatch(found, branch) or found)
    return matches


def _promoted(union: AvroType, writer: AvroType) -> AvroType | None:
    wider = _PROMOTIONS.get(writer.kind)
    return next((each for each in union.children if each.kind in wider), None) if wider else None


def match_fields(reader: AvroType, writer: AvroType) -> dict[Field, Field]:
    """The reader's field for each of the writer's that has one. A name comes before an alias."""
    left = {field.name: field for field in writer.fields}
    matches = {left.pop(field.name): field for field in reader.fields if field.name in left}
    named = set(matches.values())
    for field in reader.fields:
        alias = next((alias for alias in field.aliases if alias in left), None)
        if alias is not None and field not in named:
            matches[left.pop(alias)] = field
    return matches


def unwritten_fields(reader: AvroType, matches: dict[Field, Field]) -> list[Field]:
    written = set(matches.values())
    return [field for field in reader.fields if field not in written]


def match_symbols(reader: AvroType, writer: AvroType) -> list[str | None]:
    """What each of the writer's symbols is read as."""
    known = set(reader.symbols)
    return [symbol if symbol in known else reader.default_symbol for symbol in writer.symbols]


MISSING_DEFAULT = (
    "is not in the writer's schema, and has no default in the reader's; "
    "give it one (READER_FIELD_MISSING_DEFAULT_VALUE)"
)


def missing_symbols(symbols: list[str]) -> str:
    return (
        f"can be written as {', '.join(symbols[:10])}, which the reader's enum lacks; "
        "keep every symbol, or give the enum a default (MISSING_ENUM_SYMBOLS)"
    )


def problems(reader: AvroType, writer: AvroType) -> list[str]:
    """Why `reader` can't read all that `writer` writes. A named type is reported only once."""
    found: list[str] = []
    seen: set[tuple[AvroType, AvroType]] = set()
    # A queue, since a chain of named types can be far deeper than the text that defines it.
    waiting: deque[tuple[AvroType, AvroType, _Trail]] = deque([(reader, writer, None)])
    work = 0
    while waiting and len(found) < MAX_PROBLEMS:
        ours, theirs, trail = waiting.popleft()
        for match, branch in zip(match_branches(ours, theirs), theirs.branches, strict=True):
            if isinstance(match, str):
                found.append(f"{_place(trail)} {match}")
            elif (match, branch) not in seen:
                seen.add((match, branch))
                work += sum(len(each.fields) + len(each.symbols) for each in (match, branch))
                found += _inside(match, branch, trail, waiting)
            if work + len(ours.children) > MAX_COMPARISONS:
                return [f"the schemas take over {MAX_COMPARISONS:,} steps to compare"]
        work += len(ours.children) + len(theirs.children)
    return found[:MAX_PROBLEMS]


_Trail = tuple["_Trail", str] | None


def _place(trail: _Trail) -> str:
    names = []
    while trail:
        trail, name = trail
        names.append(name)
    return place(tuple(reversed(names)))


def _inside(
    reader: AvroType,
    writer: AvroType,
    trail: _Trail,
    waiting: deque[tuple[AvroType, AvroType, _Trail]],
) -> Iterator[str]:
    """The problems of two types that match. What they hold joins the queue."""
    if reader.precision < writer.precision:
        yield (
            f"{_place(trail)} is written with {writer.precision} digits and read with "
            f"{reader.precision}; a precision can only grow (LOGICAL_TYPE_MISMATCH)"
        )
    elif reader.kind == "enum":
        read_as = zip(writer.symbols, match_symbols(reader, writer), strict=True)
        if lost := [symbol for symbol, match in read_as if match is None]:
            yield f"{_place(trail)} {missing_symbols(lost)}"
    elif reader.kind == "record":
        matches = match_fields(reader, writer)
        waiting += [
            (ours.type, theirs.type, (trail, ours.name)) for theirs, ours in matches.items()
        ]
        for field in unwritten_fields(reader, matches):
            if not field.has_default:
                yield f"{_place((trail, field.name))} {MISSING_DEFAULT}"
    elif reader.children:
        waiting.append((reader.children[0], writer.children[0], trail))
