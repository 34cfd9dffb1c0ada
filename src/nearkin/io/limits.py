"""Size limits for input files. docs/limits.md documents them."""

from nearkin.errors import InputError

MAX_COLUMNS = 16_384  # The same as in xlsx.
MAX_CELL_LENGTH = 1_000_000
MAX_LINE_LENGTH = 8_000_000
# For a table that is loaded into memory, as for fitting.
MAX_TABLE_CELLS = 500_000_000
MAX_TEXT_BYTES = 4 * 2**30
# The compression ratio is limited only past this decompressed size. DEFLATE's maximum is 1,032.
MAX_UNCHECKED_GZIP_BYTES = 2**28
MAX_GZIP_RATIO = 500
# A sheet is loaded into memory, with 32 bytes for each cell of its bounding rectangle.
MAX_XLSX_BYTES = 2**30
MAX_XLSX_CELLS = 50_000_000
MAX_BATCH_CELLS = 400_000  # For the formats that are not read in blocks of text.
MAX_BATCH_ROWS = 50_000  # The results for a row may be far larger than the row.
MAX_MEDIA_BATCH_ROWS = 2_000  # A short path becomes up to 40 kB of features.


def check_column_count(source_name: str, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{source_name} has {column_count:,} columns or more, and the limit is "
            f"{MAX_COLUMNS:,}. Keep those that matter."
        )


def exceeds_table_size(cell_count: float, text_bytes: float) -> bool:
    return cell_count > MAX_TABLE_CELLS or text_bytes > MAX_TEXT_BYTES


def check_table_size(source_name: str, cell_count: int, text_bytes: int) -> None:
    """Raise `InputError` if a table of this size is too large to load into memory."""
    if exceeds_table_size(cell_count, text_bytes):
        raise InputError(
            f"{source_name} is too large to hold at once: the limit is {MAX_TABLE_CELLS:,} cells "
            f"and {MAX_TEXT_BYTES >> 30} GiB of text. Use a sample of its rows."
        )


def create_workbook_size_error(source_name: str) -> InputError:
    return InputError(
        f"{source_name} decompresses to more than {MAX_XLSX_BYTES >> 20:,} MiB, which is the limit "
        "for xlsx. Save the table as CSV."
    )


def create_cell_length_error(location: str) -> InputError:
    limit = f"{MAX_CELL_LENGTH:,} characters"
    return InputError(f"{location}: a cell is longer than {limit}. Shorten it.")
