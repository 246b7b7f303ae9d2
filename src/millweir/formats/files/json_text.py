"""Arrow columns as JSON text, in which a null stands for `null`."""

from collections.abc import Mapping, Sequence

import msgspec
import pyarrow as pa
import pyarrow.compute as pc


def join(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def as_bytes(column: pa.Array) -> list[bytes | None]:
    return list(column.cast(pa.binary()).to_pylist())


def objects(fields: Mapping[str, pa.Array]) -> pa.Array:
    parts: list[str | pa.Array] = []
    for name, column in fields.items():
        key = msgspec.json.encode(name).decode()
        parts += (f"{',' if parts else '{'}{key}:", column.fill_null("null"))
    return join(*parts, "}")


def quoted(texts: pa.Array) -> pa.Array:
    texts = pc.replace_substring(pc.replace_substring(texts, "\\", "\\\\"), '"', '\\"')
    odd = texts.filter(pc.match_substring_regex(texts, r"[\x00-\x1f]"))
    for control in map(chr, range(0x20) if len(odd) else ()):
        if pc.match_substring(odd, control).true_count:
            texts = pc.replace_substring(texts, control, msgspec.json.encode(control)[1:-1])
    return join('"', texts, '"')


def unique_names(given: Sequence[str]) -> list[str]:
    """`column_3` for a third column with no name, and `id_2` for a second `id`."""
    names: dict[str, None] = {}
    taken = set(given)
    for number, name in enumerate(given, 1):
        stem, count = (name, 2) if name else ("column", number)
        while not name or name in names or (name != given[number - 1] and name in taken):
            name, count = f"{stem}_{count}", count + 1
        names[name] = None
    return list(names)
