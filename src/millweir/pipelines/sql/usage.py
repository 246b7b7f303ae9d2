"""Finds which inferred columns a query uses, so that the others, and new ones, can't stop it.

Spark tells a Python source nothing of this, but it prunes a Parquet table's columns, nested ones
too. So the query is planned over empty tables that have one more field in every struct. If the plan
reads that field, the query uses the struct as a whole, and a new field there would be lost.
"""

import re
from collections.abc import Iterator

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import ArrayType, BooleanType, DataType, StructField, StructType

from millweir.formats.json.rules import Rule, RuleAt, rules_as_text
from millweir.pipelines.source.settings import JSON_RULES
from millweir.pipelines.sql.columns import Columns

_Path = tuple[str, ...]
_IS_CUT = re.compile(r"\.\.\. \d+ more characters")


class Usage:
    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark
        self._probes: dict[tuple[str, _Path], str] = {}
        self._plan: str | None = None

    def stand_in(self, topic: str, columns: Columns) -> DataFrame:
        probed = self._probed(topic, columns.schema, ())
        assert isinstance(probed, StructType)
        return self._spark.read.schema(probed).parquet()

    def plan(self, query: str) -> None:
        """Over the stand-ins. Until this succeeds, every column counts as used."""
        # Unlike EXPLAIN, this raises for a missing table, and for a command, which hides its reads.
        self._spark.sql(f"DESCRIBE QUERY {query}")
        plan = self._spark.sql(f"EXPLAIN FORMATTED {query}").collect()[0][0]
        if "ReadSchema:" in plan and not _IS_CUT.search(plan):
            self._plan = plan.lower()

    def options(self, topic: str, columns: Columns, needed: str) -> dict[str, str]:
        """For the source. `needed` names a column that is used outside the query."""
        if columns.inferred is None:
            return {}
        rules = [
            ((), columns.inferred | Rule.CLOSED),
            *self._rules(topic, columns.schema, needed, ()),
        ]
        unknown_fields = "fail" if self._takes_all(topic, ()) else "ignore"
        return {JSON_RULES: rules_as_text(rules), "unknownFields": unknown_fields}

    def _takes_all(self, topic: str, path: _Path) -> bool:
        probe = self._probes.get((topic, path))
        return self._plan is None or probe is None or probe in self._plan

    def _rules(self, topic: str, kind: DataType, needed: str, path: _Path) -> Iterator[RuleAt]:
        if isinstance(kind, ArrayType):
            yield from self._rules(topic, kind.elementType, needed, (*path, "element"))
        elif isinstance(kind, StructType) and not self._takes_all(topic, path):
            if path:
                yield path, Rule.OPEN
            for field in kind:
                name = field.name.lower()
                # The name of another table's column also counts, which errs on the safe side.
                if name in needed.lower() or any(f"{c}{name}:" in str(self._plan) for c in "<,"):
                    yield from self._rules(topic, field.dataType, needed, (*path, field.name))
                else:
                    yield (*path, field.name), Rule.UNREAD

    def _probed(self, topic: str, kind: DataType, path: _Path) -> DataType:
        if isinstance(kind, ArrayType):
            return ArrayType(self._probed(topic, kind.elementType, (*path, "element")))
        if not isinstance(kind, StructType):
            return kind
        probe = self._probes[topic, path] = f"millweir_probe_{len(self._probes)}_"
        fields = [
            StructField(field.name, self._probed(topic, field.dataType, (*path, field.name)))
            for field in kind
        ]
        return StructType([*fields, StructField(probe, BooleanType())])
