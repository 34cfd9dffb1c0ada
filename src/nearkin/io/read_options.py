"""The supported formats, and the options that override detection."""

import codecs
from dataclasses import dataclass
from pathlib import PurePath

from nearkin.errors import InputError
from nearkin.tables.datetimes import DATE_ORDERS

FORMATS = ("csv", "tsv", "xlsx", "parquet", "jsonl", "json")

_FORMATS_BY_SUFFIX = {f".{name}": name for name in FORMATS}
_FORMATS_BY_SUFFIX |= {".txt": "csv", ".tab": "tsv", ".pq": "parquet", ".ndjson": "jsonl"}
_SEPARATORS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


def get_format_from_suffix(path: str) -> str | None:
    """Return the format for the suffix of `path`, ignoring a final ".gz"."""
    return _FORMATS_BY_SUFFIX.get(PurePath(path.lower().removesuffix(".gz")).suffix)


def check_format(name: str | None, option: str) -> None:
    if name is not None and name not in FORMATS:
        raise InputError(f'{option} must be one of {", ".join(FORMATS)}, not "{name}".')


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the value of the command-line option of that name. None means detect it."""

    format: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    header_row: int | None = None  # A line number from 1, or 0 for no header.
    all_rows: bool = False  # Whether to keep totals, units and footnotes as rows.

    def __post_init__(self) -> None:
        check_format(self.format, "--format")
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
                codecs.getincrementaldecoder(self.encoding)("surrogateescape").decode(b"")
            except LookupError, ValueError:
                raise InputError(
                    f'--encoding "{self.encoding}" is unknown. Try utf-8, cp1252 or utf-16.'
                ) from None
        char = self.field_separator
        if char is not None and not (len(char) == 1 and char.isascii() and char not in '"\r\n\0'):
            raise InputError(
                f'--separator must be one character, such as ";" or tab, not "{char}".'
            )
        if self.decimal not in (None, ".", ","):
            raise InputError(f'--decimal must be "." or ",", not "{self.decimal}".')
        if self.dates is not None and self.dates not in DATE_ORDERS:
            raise InputError(f'--dates must be day-first or month-first, not "{self.dates}".')
        if self.header_row is not None and self.header_row < 0:
            raise InputError("--header-row must be a line number, or 0 if no line holds names.")

    @property
    def field_separator(self) -> str | None:
        """The separator character, with a name such as "tab" resolved."""
        return _SEPARATORS.get(self.separator or "", self.separator)

    @property
    def day_first(self) -> bool | None:
        return DATE_ORDERS.get(self.dates or "")
