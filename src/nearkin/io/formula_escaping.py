"""Prevents formula injection when a spreadsheet opens a CSV file.

Text that could be a formula gets a leading apostrophe. So does text that already looks escaped,
which makes `unescape_formula` the exact inverse of `escape_formula`.
"""

import re

from nearkin.tables.number_parsing import parse_numbers

# The first character of any text that either function changes.
FORMULA_PREFIXES = b"=+-@'"

_FORMULA = re.compile(r"'*[=+\-@]")
# Exports write ="00037" so that a spreadsheet keeps the leading zeros.
_QUOTED_CONSTANT = re.compile(r'="([^"]*)"')


def escape_formula(text: str) -> str:
    """Prefix a possible formula with an apostrophe. Signed numbers and dashes are unchanged."""
    if not _FORMULA.match(text):
        return text
    if text[0] in "+-" and not all(parse_numbers([text], char).is_invalid[0] for char in ".,"):
        return text
    return f"'{text}"


def unescape_formula(text: str) -> str:
    if constant := _QUOTED_CONSTANT.fullmatch(text):
        return constant[1]
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
