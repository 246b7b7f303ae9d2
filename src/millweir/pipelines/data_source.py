"""`format("millweir")`: hands each use over to a reader or a writer.

Spark imports this in several short-lived processes, so each part is imported only when used.
"""

from pyspark.sql.datasource import (
    DataSource,
    DataSourceReader,
    DataSourceStreamReader,
    DataSourceStreamWriter,
    DataSourceWriter,
)
from pyspark.sql.types import StructType

from millweir.pipelines.options import Options


class MillweirDataSource(DataSource):
    @classmethod
    def name(cls) -> str:
        return "millweir"

    def schema(self) -> StructType:
        if self._reads_a_table():
            from millweir.pipelines.from_table.rows import TableRows

            self.options.setdefault("unknownFields", "fail")  # nobody chose the columns
            return TableRows(Options(self.options)).spark_schema()
        from millweir.pipelines.source.columns import inferred_schema, record_schema
        from millweir.pipelines.source.settings import (
            JSON_RULES,
            ReadSettings,
            for_inferred_columns,
        )

        settings = ReadSettings.of(Options(self.options))
        if settings.values is None:
            return record_schema(settings.include_headers)
        self.options.setdefault("unknownFields", for_inferred_columns(settings.values.format))
        if settings.values.format == "json":
            from millweir.formats.json.rules import Rule, rules_as_text

            self.options[JSON_RULES] = rules_as_text([((), Rule.INFERRED)])
        return inferred_schema(settings, settings.values)

    def reader(self, schema: StructType) -> DataSourceReader:
        if self._reads_a_table():
            from millweir.pipelines.from_table.batch import TableReader

            return TableReader(Options(self.options), schema)
        from millweir.pipelines.source.batch import BatchReader
        from millweir.pipelines.source.settings import ReadSettings

        return BatchReader(ReadSettings.of(Options(self.options)), schema)

    def streamReader(self, schema: StructType) -> DataSourceStreamReader:
        if self._reads_a_table():
            from millweir.pipelines.from_table.stream import TableStreamReader

            return TableStreamReader(Options(self.options), schema)
        from millweir.pipelines.source.settings import ReadSettings
        from millweir.pipelines.source.stream import StreamReader

        return StreamReader(ReadSettings.of(Options(self.options)), schema)

    def writer(self, schema: StructType, overwrite: bool) -> DataSourceWriter:
        from millweir.pipelines.sinks.writers import BatchWriter

        return BatchWriter(Options(self.options), schema, overwrite)

    def streamWriter(self, schema: StructType, overwrite: bool) -> DataSourceStreamWriter:
        from millweir.pipelines.sinks.writers import StreamWriter

        return StreamWriter(Options(self.options), schema, overwrite)

    def _reads_a_table(self) -> bool:
        options = Options(self.options)
        options.refuse_path("from", "subscribe")
        return options.text("from") is not None
