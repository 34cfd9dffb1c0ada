"""Formats numbers and user-supplied text for the terminal, notebooks, figures and JSON.

It imports only the standard library, because the command line needs it at start-up.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# Unicode categories that move the cursor, reorder or hide text, or cannot be encoded.
_UNSAFE_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")
# These two format characters shape Persian, Indic scripts and emoji, so they stay.
_ZERO_WIDTH_JOINERS = "\u200c\u200d"
_MAX_NAMED_CLASSES = 4
_MAX_VALUE_WIDTH = 60


def escape_control_characters(value: object) -> str:
    r"""Escape the characters that a terminal would interpret instead of display.

    >>> print(escape_control_characters("\x1b[2Jtwo\nlines"))
    \x1b[2Jtwo\nlines
    """
    text = str(value)
    if text.isprintable():
        return text
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in _UNSAFE_CATEGORIES
        and character not in _ZERO_WIDTH_JOINERS
        else character
        for character in text
    )


def sanitize_label(label: object) -> str:
    """Return `label` as one line of visible characters that are valid in XML."""
    line = escape_control_characters(re.sub(r"\s+", " ", str(label)))
    return re.sub("[\ufffe\uffff]", "\ufffd", line)


def get_display_width(text: str) -> int:
    """Return the width of `text` in terminal cells. An East Asian wide character takes two."""
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def truncate_label(label: object, max_width: int = 32) -> str:
    """Remove the middle of a long label, since labels with one prefix often differ at the end.

    >>> truncate_label("Annual income before tax, 2024", 20)
    'Annual incom…x, 2024'
    """
    text = truncated = sanitize_label(label).strip()
    length = max_width
    while get_display_width(truncated) > max_width:
        length -= 1
        suffix_length = length * 2 // 5
        truncated = f"{text[: length - suffix_length]}…{text[len(text) - suffix_length :]}"
    return truncated


def truncate_labels(labels: Iterable[object], max_width: int) -> list[str]:
    """Truncate `labels`, and number those that become equal."""
    texts = [truncate_label(label, max_width) or "(empty)" for label in labels]
    counts, seen_counts = Counter(texts), Counter[str]()
    for index, text in enumerate(texts):
        if counts[text] > 1:
            seen_counts[text] += 1
            texts[index] = f"{text} ({seen_counts[text]})"
    return texts


def quote_label(label: object) -> str:
    """Truncate `label` and put it in typographic quotes, for a page or a figure."""
    return f"“{truncate_label(label, _MAX_VALUE_WIDTH)}”"


def pluralize(count: int, noun: str, plural: str = "") -> str:
    """Return "1 row" or "1,200 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_list(items: Sequence[str], max_count: int = 5) -> str:
    """Join the first `max_count` items as in a sentence, and count the others.

    >>> format_list(["a", "b", "c"]), format_list(["a", "b", "c"], max_count=1)
    ('a, b and c', 'a and 2 more')
    """
    if len(items) > max_count:
        items = [*items[:max_count], f"{len(items) - max_count:,} more"]
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def format_names(names: Sequence[object], max_count: int = 8) -> str:
    """Quote the first `max_count` names, separated by commas, and count the others."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(f'"{truncate_label(name)}"' for name in names[:max_count]) + suffix


def format_number(value: float, digits: int = 4) -> str:
    """Format a statistic with `digits` significant digits, or with its whole integer part.

    >>> format_number(12345.6), format_number(0.012346), format_number(3e20)
    ('12,346', '0.01235', '3e+20')
    """
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:.{digits}g}"


def format_value(value: object) -> str:
    """Format a user's cell or label: a float with six significant digits, and no separators."""
    if value is None:
        return "(empty)"
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e16 else f"{value:.6g}"
    text = str(value)
    return text if len(text) <= _MAX_VALUE_WIDTH else truncate_label(text, _MAX_VALUE_WIDTH)


def format_percent(fraction: float, decimals: int = 1) -> str:
    """Format `fraction` as a percentage, which reads 0% or 100% only if it is exact.

    >>> format_percent(0.25), format_percent(0.9996), format_percent(1), format_percent(0.002, 0)
    ('25.0%', '>99.9%', '100%', '<1%')
    """
    if math.isnan(fraction):
        return "-"
    if fraction == 0 or abs(fraction - 1) < 1e-12:
        return f"{fraction:.0%}"
    resolution = 10.0 ** -(decimals + 2)
    if 0 < fraction < resolution:
        return f"<{resolution:.{decimals}%}"
    if 1 - resolution < fraction < 1:
        return f">{1 - resolution:.{decimals}%}"
    return f"{fraction:.{decimals}%}"


def format_threshold(probability: float) -> str:
    """Format a probability that the user may type again, without trailing zeros.

    >>> format_threshold(0.1), format_threshold(0.075), format_threshold(1 / 9)
    ('10%', '7.5%', '11.11%')
    """
    return f"{100 * probability:.4g}%"


def format_fractions(fractions: Mapping[Any, float]) -> str:
    """List the classes with the largest nonzero fractions, and sum up the others."""
    ranked = sorted((pair for pair in fractions.items() if pair[1]), key=lambda pair: -pair[1])
    entries = [(format_value(label), fraction) for label, fraction in ranked[:_MAX_NAMED_CLASSES]]
    if others := ranked[_MAX_NAMED_CLASSES:]:
        entries.append((pluralize(len(others), "other"), sum(pair[1] for pair in others)))
    return ", ".join(f"{name} ({format_percent(fraction)})" for name, fraction in entries)


def to_json_value(value: Any) -> Any:
    """Convert `value` recursively to strict JSON types. NaN and infinity become None."""
    if getattr(value, "ndim", 0):
        value = value.tolist()
    elif (dtype := getattr(value, "dtype", None)) is not None and dtype.kind in "biufU":
        # Through its shortest decimal form, so that a float32 0.1 stays 0.1.
        value = float(str(value)) if dtype.kind == "f" else value.item()
    if isinstance(value, dict):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
