"""An Iceberg table for the tests of all tables. pyiceberg reads it, with its own file access."""

import pyarrow as pa
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import NoSuchTableError

from millweir.tables.kinds import table_source
from tests.support.tables import Table
from tools.peer import seaweed

NAME = "shop.orders"


def store_properties(server):
    """For pyiceberg, past the faults of the fixture `s3`."""
    return {
        "s3.endpoint": server.endpoint,
        "s3.region": seaweed.REGION,
        "s3.access-key-id": seaweed.ACCESS_KEY,
        "s3.secret-access-key": seaweed.SECRET_KEY,
    }


class IcebergTable(Table):
    """Its catalog is in SQLite. `place` is the warehouse."""

    def __init__(self, variant, request):
        super().__init__(variant, request)
        self._file = self.directory.with_name("catalog.db")
        self.options = {
            "into": f"iceberg:{NAME}",
            "catalog": f"sqlite:///{self._file}",
            "warehouse": self.place,
        }
        self._catalog = None

    @property
    def catalog(self):
        if self._catalog is None:
            store = store_properties(self.s3.server) if self.s3 else {}
            uri = self.options["catalog"].replace("postgresql:", "postgresql+psycopg:")
            self._catalog = load_catalog("default", uri=uri, warehouse=self.place, **store)
        return self._catalog

    def load(self):
        return self.catalog.load_table(NAME)

    def source(self):
        return table_source(self.address)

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
