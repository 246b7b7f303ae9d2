"""A result as CSV. Null is an empty cell, empty text is `""`, and a nested value is JSON.

Text that a spreadsheet would run as a formula gets a `'` before it. So does such text that has one
already, which keeps different values different.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from pyspark.sql import Column, DataFrame, types
from pyspark.sql import functions as f

from millweir.pipelines.sql.output import JSON_OPTIONS, runs_here

_FORMULA = r"^'*(?:\s*[=+\-@]|[\t\r])"
_NEEDS_QUOTES = r'^$|[",;\t\r\n]|^\s|\s$'
_NESTED = (types.ArrayType, types.MapType, types.StructType, types.VariantType)
_CHUNK_BYTES = 1 << 16


def csv_header(rows: DataFrame) -> bytes:
    line = f.concat_ws(",", *(_text_cell(f.lit(name)) for name in rows.columns))
    return str(rows.sparkSession.sql("VALUES (1)").select(line).collect()[0][0]).encode() + b"\n"


def csv_chunks(rows: DataFrame) -> Iterator[bytes]:
    """Spark hands over no less than a task's whole result, so on this machine it goes by disk."""
    numbered = rows.toDF(*map(str, range(len(rows.columns))))  # names may repeat
    cells = (_cell(f.col(each.name), each.dataType) for each in numbered.schema)
    line = f.concat_ws(",", *(f.coalesce(cell, f.lit("")) for cell in cells))
    if not runs_here(rows.sparkSession):
        for row in numbered.select(line.cast("binary")).toLocalIterator():
            yield bytes(row[0]) + b"\n"
        return
    with TemporaryDirectory(prefix="millweir-") as private:
        spool = Path(private, "rows")
        numbered.select(line).write.text(f"file:{spool}", compression="none")
        for part in sorted(spool.glob("part-*"), key=lambda each: (len(each.name), each.name)):
            with part.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES) + file.readline():
                    yield chunk


def _cell(value: Column, kind: types.DataType) -> Column:
    match kind:
        case types.StringType():
            return _text_cell(value)
        case types.BinaryType():  # Spark's base64 is in lines
            return _text_cell(f.replace(f.base64(value), f.lit("\r\n")))
        case types.TimestampType():
            return f.date_format(value, JSON_OPTIONS["timestampFormat"])
        case types.TimestampNTZType():  # date_format would pass it through the session's zone
            text = f.get_json_object(f.to_json(f.array(value), JSON_OPTIONS), "$[0]")
            return f.when(value.isNotNull(), text)
    if isinstance(kind, _NESTED):
        return _text_cell(f.to_json(value, JSON_OPTIONS))
    return value.cast("string")


def _text_cell(text: Column) -> Column:
    """Only by operations on bytes, so that text which is not UTF-8 stays as it is."""
    inert = f.when(text.rlike(_FORMULA), f.concat(f.lit("'"), text)).otherwise(text)
    quoted = f.concat(f.lit('"'), f.replace(inert, f.lit('"'), f.lit('""')), f.lit('"'))
    return f.when(text.rlike(_NEEDS_QUOTES), quoted).otherwise(inert)
