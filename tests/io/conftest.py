import numpy as np
import pytest

from nearkin.io import limits, text_decoding
from nearkin.io.read_options import ReadOptions
from nearkin.io.table_reader import open_table
from nearkin.io.table_writer import open_output
from nearkin.tables.record_batch import to_list


class TableFiles:
    """Writes, reads and converts table files in a temporary directory."""

    def __init__(self, directory):
        self.directory, self.notes = directory, []

    def write(self, content, name="in.csv", encoding="utf-8"):
        path = self.directory / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    def read(self, source, **options):
        """Read `source`: a path, or the content of a CSV file."""
        with open_table(self._get_path(source), ReadOptions(**options)) as table:
            self.notes = table.notes
            return table.read_all()

    def read_rows(self, source, **options):
        """Return the column names, followed by each row."""
        records = self.read(source, **options)
        return [records.names, *map(list, zip(*map(to_list, records.columns), strict=True))]

    def read_numbers(self, schema, source, **options):
        """Parse `source` with `schema`, batch by batch, and return the numeric columns."""
        with open_table(self._get_path(source), ReadOptions(**options)) as table:
            return np.concatenate(
                [schema.parse_table(batch).numbers for batch in table.iterate_batches()]
            )

    def convert(self, source, name, create_columns=None):
        """Copy `source` to `name`, and append the columns of `create_columns(row_count)`."""
        path = self.directory / name
        with open_table(self._get_path(source)) as table, open_output(path, table) as writer:
            for batch in table.iterate_batches():
                writer.write_batch(batch, create_columns(len(batch)) if create_columns else {})
        return path

    def _get_path(self, source):
        return self.write(source) if isinstance(source, str | bytes) else source


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return TableFiles(tmp_path)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(text_decoding, "BLOCK_LENGTH", 400)
    monkeypatch.setattr(limits, "MAX_BATCH_CELLS", 120)
