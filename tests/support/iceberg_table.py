"""An Iceberg table for the tests of all tables. pyiceberg reads it, with its own file access."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import pyarrow as pa
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import NoSuchTableError

from millweir.failure import MillweirError
from millweir.tables.kinds import table_source
from millweir.tables.sink import Batch, Mark
from millweir.tables.spec import TableSpec
from tests.support.tables import Table
from tools.peer import seaweed

NAME = "shop.orders"
PAIRS = pa.schema({"id": pa.int64(), "n": pa.int64()})
APPEND = TableSpec(PAIRS)


def numbered(number, writer="job"):
    """A stream's batch, which says what it follows."""
    follows = Mark(number - 1, f"at {number - 1}") if number else None
    return Batch(writer, number, follows=follows, position=f"at {number}")


def store_properties(server):
    """For pyiceberg, past the faults of the fixture `s3`."""
    return {
        "s3.endpoint": server.endpoint,
        "s3.region": seaweed.REGION,
        "s3.access-key-id": seaweed.ACCESS_KEY,
        "s3.secret-access-key": seaweed.SECRET_KEY,
    }


def together(table, writers, batches):
    """Each job runs twice at once, and the first batches race to make the table."""

    def run(writer):
        for number in range(batches):
            try:
                table.change(numbered(number, str(writer)), APPEND, [(writer, number)])
            except MillweirError as error:
                assert "as from an older checkpoint" in str(error)

    with ThreadPoolExecutor(2 * writers) as pool:
        list(pool.map(run, [*range(writers)] * 2))
    assert table.rows() == [(writer, n) for writer in range(writers) for n in range(batches)]


class IcebergTable(Table):
    """Its catalog is in SQLite. `place` is the warehouse."""

    def __init__(self, variant, request):
        super().__init__(variant, request)
        self.catalog_file = self.directory.with_name("catalog.db")
        self.options = {
            "into": f"iceberg:{NAME}",
            "catalog": f"sqlite:///{self.catalog_file}",
            "warehouse": self.place,
        }

    @cached_property
    def catalog(self):
        store = store_properties(self.s3.server) if self.s3 else {}
        uri = self.options["catalog"].replace("postgresql:", "postgresql+psycopg:")
        return load_catalog("default", uri=uri, warehouse=self.place, **store)

    def load(self):
        return self.catalog.load_table(NAME)

    def source(self):
        return table_source(self.address)

    def fill(self, *numbers):
        """A batch of one row for each."""
        for number in numbers:
            self.change(numbered(number), APPEND, [(number, 0)])

    def files(self):
        return {task.file.file_path for task in self.load().scan().plan_files()}

    def read_since(self, position, **options):
        """As a stream does, whose parts go to other processes."""
        source = self.source()
        parts = source.added(position, source.now(), **options)
        return self.read_back(pickle.loads(pickle.dumps(parts)))

    def read(self):
        try:
            return self.load().scan().to_arrow()
        except NoSuchTableError:
            return pa.table({})

    def exists(self):
        return self.catalog.table_exists(NAME)

    def leftovers(self):
        """The data files and manifests that no listed snapshot has."""
        table, needed = self.load(), set()
        for snapshot in table.snapshots():
            needed.add(snapshot.manifest_list)
            for manifest in snapshot.manifests(table.io):
                if manifest.manifest_path not in needed:
                    needed.add(manifest.manifest_path)
                    needed |= {
                        e.data_file.file_path for e in manifest.fetch_manifest_entry(table.io)
                    }
        names = {each.rpartition("/")[2] for each in needed}
        keys = [each.key for each in self.bucket().list() if not each.key.endswith(".json")]
        return [key for key in keys if key.rpartition("/")[2] not in names]

    def back_up(self):
        restore_files, location = super().back_up(), self.load().metadata_location

        def restore():
            restore_files()
            self.catalog.register_table(NAME, location)

        return restore

    def drop(self):
        self.catalog.drop_table(NAME)
        super().drop()
