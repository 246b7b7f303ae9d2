import json
from typing import NamedTuple

import pytest

from millweir.formats.files import source
from millweir.formats.files.formats import read_rows
from millweir.formats.files.reading import FileOptions


class Read(NamedTuple):
    values: list
    keys: list
    timestamps: list
    notes: list

    @property
    def objects(self):
        return [json.loads(value) for value in self.values]


@pytest.fixture
def read(tmp_path):
    """Saves text or bytes under a name, and reads the file."""

    def read_file(content, name="saved.csv", kinds=None, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        found = Read([], [], [], [])
        with path.open("rb") as file:
            opened = source.Source(file, name)
            for rows in read_rows(opened, FileOptions(**options), found.notes.append, kinds):
                found.values.extend(rows.values)
                found.keys.extend(rows.keys or ())
                found.timestamps.extend(rows.timestamps or ())
        return found

    return read_file


@pytest.fixture
def small_pieces(monkeypatch):
    """Cuts files everywhere: inside characters, quotes and line ends."""
    monkeypatch.setattr(source, "_PIECE", 37)
