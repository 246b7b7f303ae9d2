"""Finds which columns and records a query uses, so that the others cost nothing and can't stop it.

Spark tells a Python source nothing of this, but its plan for a Parquet table shows the columns that
are read and the conditions on them. So the query is first planned over "stand-ins": empty Parquet
tables with the topics' columns.

Each struct of a stand-in, and the row itself, has one more field, the "probe". If the plan reads a
probe, the query uses that struct as a whole, as `SELECT *` does, and no field may be left out.

A stand-in keeps all but the `PUSHED` columns in one struct, whose conditions Spark is told not to
push. So the conditions in the plan hold none of the user's text, which Spark prints without quotes.
"""

import re
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import ArrayType, BooleanType, DataType, StructField, StructType

from millweir.formats.json.rules import Rule, RuleAt, rules_as_text
from millweir.pipelines.source.selection import Selection
from millweir.pipelines.source.settings import JSON_RULES
from millweir.pipelines.sql.columns import Columns
from millweir.pipelines.sql.pushdown import PUSHED, holds_later, reads_the_clock, selection_in

_Path = tuple[str, ...]
_IS_CUT = re.compile(r"\.\.\. \d+ more characters")
_PROBE_BEFORE_A_COLUMN = re.compile(r"millweir_probe_\d+_#\d+, ")
_SET_OPERATION = re.compile(r"(?m)^[ :+-]*'?(?:Union|Intersect|Except)\b")
_VIEW = re.compile(r"View \(`(.+?)`, \[")
_STAR = re.compile(r"Project .*(?:[\[.]|, )\*[,\]]")
_STAR_SORTED_BY_NUMBER = re.compile(
    rf"Sort \[.*unresolvedordinal.*\n(?:.*Distinct\n)?.*{_STAR.pattern}"
)
_WHILE_PLANNING = {
    "spark.sql.optimizer.nestedPredicatePushdown.supportedFileSources": "",
    "spark.sql.datetime.java8API.enabled": "true",  # times are then printed in UTC
    "spark.sql.debug.maxToStringFields": str(2**30),
    "spark.sql.maxMetadataStringLength": str(2**30),
}


class Usage:
    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark
        self._probes: dict[tuple[str, _Path], str] = {}
        self._tags: dict[str, str] = {}
        self._plan: str | None = None
        self._narrows = False
        self._named = ""

    def stand_in(self, table: str, schema: StructType) -> DataFrame:
        tag = self._tags[table] = f"millweir_{secrets.token_hex(8)}"
        probed = self._probed(table, schema, ())
        assert isinstance(probed, StructType)
        stored = [
            StructField("others", StructType([each for each in probed if each.name not in PUSHED])),
            StructField(tag, BooleanType()),
            *(
                StructField(tag + each.name, each.dataType)
                for each in probed
                if each.name in PUSHED
            ),
        ]
        rows = self._spark.read.schema(StructType(stored)).parquet().where(f"{tag} IS NOT NULL")
        # As text, since each Column costs several calls to the JVM.
        return rows.selectExpr(
            *(
                f"{tag + name if name in PUSHED else 'others.' + quoted(name)} AS {quoted(name)}"
                for name in probed.names
            )
        )

    def plan(self, query: str) -> None:
        """Over the stand-ins. Until this succeeds, every column and record counts as used."""
        # Unlike EXPLAIN, this raises for a missing table, and for a command, which hides its reads.
        self._spark.sql(f"DESCRIBE QUERY {query}")
        with _configured(self._spark, _WHILE_PLANNING):
            plans = self._spark.sql(f"EXPLAIN EXTENDED {query}").collect()[0][0]
        logical, _, physical = plans.partition("\n== Physical Plan ==\n")
        if "ReadSchema:" not in physical or _IS_CUT.search(plans):
            return
        parsed, _, analyzed = logical.partition("\n== Analyzed Logical Plan ==\n")
        analyzed = analyzed.partition("\n")[2].rpartition("\n== Optimized Logical Plan ==\n")[0]
        if _probe_shifts_columns(parsed, analyzed, self._tags):
            return
        self._plan, self._narrows = physical, True
        if reads_the_clock(analyzed):  # at another time, Spark may drop another branch of a CASE
            self._named, self._narrows = query, holds_later(analyzed)

    def selection(self, table: str) -> Selection:
        if self._plan is None or not self._narrows or table not in self._tags:
            return Selection()
        return selection_in(self._plan, self._tags[table])

    def options(self, topic: str, columns: Columns, needed: str) -> dict[str, str]:
        """For the source. `needed` names columns that are used outside the query."""
        rules = list(self._rules(topic, columns.schema, f"{needed} {self._named}".lower(), ()))
        takes_all = self._takes_all(topic, ())
        if columns.inferred is not None:
            text = rules_as_text([((), columns.inferred | Rule.CLOSED), *rules])
            return {JSON_RULES: text, "unknownFields": "fail" if takes_all else "ignore"}
        return {} if takes_all else {JSON_RULES: rules_as_text(rules), "unknownFields": "ignore"}

    def used(self, table: str, schema: StructType) -> list[str]:
        """The names of its columns."""
        rules = self._rules(table, schema, self._named.lower(), ())
        unread = {path for path, rule in rules if rule is Rule.UNREAD}
        return [name for name in schema.names if (name,) not in unread]

    def _takes_all(self, table: str, path: _Path) -> bool:
        probe = self._probes.get((table, path))
        return self._plan is None or probe is None or probe in self._plan

    def _rules(self, table: str, kind: DataType, needed: str, path: _Path) -> Iterator[RuleAt]:
        if isinstance(kind, ArrayType):
            yield from self._rules(table, kind.elementType, needed, (*path, "element"))
        elif isinstance(kind, StructType) and not self._takes_all(table, path):
            if path:
                yield path, Rule.OPEN
            plan = str(self._plan).lower()
            for field in kind:
                name = field.name.lower()
                # The name of another table's column also counts, which errs on the safe side.
                if name in PUSHED or name in needed or any(f"{c}{name}:" in plan for c in "<,"):
                    yield from self._rules(table, field.dataType, needed, (*path, field.name))
                else:
                    yield (*path, field.name), Rule.UNREAD

    def _probed(self, table: str, kind: DataType, path: _Path) -> DataType:
        if isinstance(kind, ArrayType):
            return ArrayType(self._probed(table, kind.elementType, (*path, "element")))
        if not isinstance(kind, StructType):
            return kind
        probe = self._probes[table, path] = f"millweir_probe_{len(self._probes)}_"
        fields = [
            StructField(field.name, self._probed(table, field.dataType, (*path, field.name)))
            for field in kind
        ]
        return StructType([*fields, StructField(probe, BooleanType())])


def _probe_shifts_columns(parsed: str, analyzed: str, stand_ins: Collection[str]) -> bool:
    """A `*` takes the probe along, which moves the columns after it. The plan then shows the wrong
    ones as used wherever columns go by position: in a `UNION`, and in `ORDER BY 3`.
    """
    by_position = _STAR if _SET_OPERATION.search(analyzed) else _STAR_SORTED_BY_NUMBER
    # The text of a user's view is not in the parsed plan.
    has_own_view = any(name not in stand_ins for name in _VIEW.findall(analyzed))
    return bool(
        (has_own_view or by_position.search(parsed)) and _PROBE_BEFORE_A_COLUMN.search(analyzed)
    )


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


@contextmanager
def _configured(spark: SparkSession, settings: dict[str, str]) -> Iterator[None]:
    before = {name: str(spark.conf.get(name)) for name in settings}
    try:
        for name, value in settings.items():
            spark.conf.set(name, value)
        yield
    finally:
        for name, value in before.items():
            spark.conf.set(name, value)
