"""Wraps pyspark's readers and writers, to hand the format what Spark keeps from a Python source.

Spark never tells a Python format of `partitionBy` or `clusterBy`, nor of credentials that the
program put in its environment after the JVM started. So the wrappers note each call on a reader or
writer (a "builder"), and `load`, `save` and `start` pass the notes on as options. They also keep
the checkpoint of `format("millweir")` or `foreachBatch` in a bucket for which Spark has no jar.
For every other format, and in a pyspark too old for millweir, each call goes through unchanged.

pyspark may be only half imported when this module is, so the top of it imports none.
"""

import inspect
import json
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

from millweir.failure import MillweirError

_BUILDERS = {
    "readwriter": ("DataFrameReader", "DataFrameWriter", "DataFrameWriterV2"),
    "streaming.readwriter": ("DataStreamReader", "DataStreamWriter"),
}
_NOTED = (
    "format",
    "using",
    "option",
    "options",
    "partitionBy",
    "clusterBy",
    "queryName",
    "foreachBatch",
)
_FOR_THE_CATALOG = ("saveAsTable", "toTable", "create", "replace", "createOrReplace")
_LAST = ("load", "save", "start", *_FOR_THE_CATALOG)
_NOTES = "_millweir_notes"
_OLDEST_PYSPARK = (4, 2)


@dataclass
class _Notes:
    format: str = ""
    options: dict[str, str] = field(default_factory=dict)
    partition_by: list[str] = field(default_factory=list)
    is_clustered: bool = False
    for_each_batch: Callable[[Any, int], None] | None = None

    def add(self, method: str, *values: Any) -> None:
        first = values[0] if values else None
        if method in ("format", "using"):
            self.format, self.for_each_batch = str(first).lower(), None
        elif method == "foreachBatch":
            self.format, self.for_each_batch = "", first
        elif method == "partitionBy" and first:
            self.partition_by = list(first[0] if isinstance(first[0], list | tuple) else first)
        elif method == "clusterBy":
            self.is_clustered = True
        elif method == "queryName":
            self.add("option", "queryName", first)
        elif method == "option" and values[1] is not None:
            self.options[str(first).lower()] = str(values[1])
        elif method == "options":
            for pair in (first or {}).items():
                self.add("option", *pair)


def watch_calls() -> None:
    """In those of pyspark's modules that are imported. A second call changes nothing."""
    from pyspark.version import __version__

    if tuple(map(int, re.findall(r"\d+", __version__)[:2])) < _OLDEST_PYSPARK:
        return
    for package in ("pyspark.sql", "pyspark.sql.connect"):
        for module, names in _BUILDERS.items():
            for name in names:
                builder = getattr(sys.modules.get(f"{package}.{module}"), name, None)
                if builder and not hasattr(builder, _NOTES):
                    setattr(builder, _NOTES, None)
                    for method in vars(builder).keys() & {*_NOTED, *_LAST}:
                        wrap = _noted if method in _NOTED else _prepared
                        setattr(builder, method, wrap(getattr(builder, method)))


def _notes_of(builder: Any) -> _Notes:
    notes: _Notes = vars(builder).setdefault(_NOTES, _Notes())
    return notes


def _noted(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def noted(builder: Any, *args: Any, **kwargs: Any) -> Any:
        result = method(builder, *args, **kwargs)
        _, *values = inspect.signature(method).bind(builder, *args, **kwargs).arguments.values()
        _notes_of(builder).add(method.__name__, *values)
        return result

    return noted


def _prepared(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def prepared(builder: Any, *args: Any, **kwargs: Any) -> Any:
        call, notes = inspect.signature(method).bind(builder, *args, **kwargs), _notes_of(builder)
        if format := call.arguments.get("format"):
            notes.add("format", format)
        is_ours = notes.format == "millweir"
        if not is_ours and notes.for_each_batch is None:
            return method(builder, *args, **kwargs)
        # pyspark would make these calls itself, but after ours.
        builder.options(**call.arguments.pop("options", {}))
        for name in ("format", "partitionBy", "queryName"):
            if (value := call.arguments.pop(name, None)) is not None:
                getattr(builder, name)(value)
        if is_ours:
            _pass_on(builder, notes, method.__name__)
        if method.__name__ == "start":
            return _start(builder, notes, lambda: method(*call.args, **call.kwargs))
        return method(*call.args, **call.kwargs)

    return prepared


def _pass_on(builder: Any, notes: _Notes, method: str) -> None:
    from millweir.pipelines.checkpoints.copy import CHECKPOINT_URL
    from millweir.pipelines.checkpoints.place import options_for
    from millweir.pipelines.options import PARTITION_BY, TIME_ZONE
    from millweir.pipelines.registration import share_credentials

    if method in _FOR_THE_CATALOG:
        raise MillweirError(
            f"{method} is for Spark's own catalog; name the table in the option into, as in"
            " delta:s3://lake/orders, and call save() or start()"
        )
    if notes.is_clustered:
        raise MillweirError("millweir does not cluster tables; use partitionBy, not clusterBy")
    spark, checkpoint = _session_of(builder), notes.options.get("checkpointlocation", "")
    in_buckets = {"into", "from", "remotestorageurl", CHECKPOINT_URL.lower()}
    if notes.options.keys() & in_buckets or "://" in checkpoint:
        share_credentials(spark)
    ours = options_for(checkpoint) if method == "save" else {}
    if notes.options.keys() & {"replacewhere", "where"}:
        ours[TIME_ZONE] = spark.conf.get("spark.sql.session.timeZone")
    if notes.partition_by:
        _unnoted(builder, "partitionBy", [])  # Spark refuses it in a batch write
        ours[PARTITION_BY] = json.dumps(notes.partition_by)
    for pair in ours.items():
        _unnoted(builder, "option", *pair)


def _start(builder: Any, notes: _Notes, start: Callable[[], Any]) -> Any:
    from millweir.pipelines.checkpoints import place

    spark = _session_of(builder)
    url = place.url_of(spark, notes.options)
    if url is None:
        return start()
    if not place.is_left_to_spark(spark, url):
        from millweir.pipelines.registration import share_credentials

        copy = place.take_over(spark, url)
        share_credentials(spark)
        for pair in place.options_for(url).items():
            _unnoted(builder, "option", *pair)
        if write := notes.for_each_batch:

            def save_and_write(rows: Any, number: int) -> None:
                copy.save()
                write(rows, number)

            _unnoted(builder, "foreachBatch", save_and_write)
    with place.explained(url):
        return start()


def _unnoted(builder: Any, method: str, *args: Any) -> None:
    """The notes stay the user's own, for a builder that is used again."""
    getattr(type(builder), method).__wrapped__(builder, *args)


def _session_of(builder: Any) -> Any:
    attributes = vars(builder)
    return next(
        attributes[name] for name in ("_spark", "_session", "_client") if name in attributes
    )
