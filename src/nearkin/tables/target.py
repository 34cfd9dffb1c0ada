"""Parses the target, as class labels or as numbers."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.errors import InputError
from nearkin.parameter_names import format_parameter, is_command_line
from nearkin.tables import class_spellings
from nearkin.tables.column_data import ColumnData
from nearkin.tables.conversion import check_finite_values, mask_infinite
from nearkin.tables.matching import parse_boolean
from nearkin.tables.number_parsing import find_missing_markers, infer_numbers
from nearkin.tables.numpy_adapter import read_array
from nearkin.tables.record_batch import RecordBatch
from nearkin.tables.sentinels import mask_missing_values
from nearkin.tables.table_source import to_array
from nearkin.tables.type_inference import try_parse_numbers

# An integer for which `str(int(text)) == text`, and which float64 represents exactly.
CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")


@dataclass(frozen=True, eq=False)
class ParsedTarget:
    """The targets of the rows that have one."""

    keep_mask: AnyArray  # For every row, whether it has a target.
    values: AnyArray  # For the rows in `keep_mask`: int64 indices into `classes`, or float64.
    classes: AnyArray | None  # The labels as given, sorted; None for regression.
    unit: str | None = None  # Of a regression target typed as text.


def read_target(
    y: Any, task: str, missing_values: tuple[str, ...] = (), unit: str | None = None
) -> ParsedTarget:
    """Parse `y` for the `task` "classification" or "regression".

    A row that holds one of `missing_values` has no target. `unit` is that of the training target.

    >>> target = read_target(["yes", None, "no"], "classification")
    >>> target.keep_mask.tolist(), target.values.tolist(), target.classes.tolist()
    ([True, False, True], [1, 0], ['no', 'yes'])
    """
    if task not in ("classification", "regression"):
        raise InputError(f'task must be "classification" or "regression", not {task!r}.')
    if isinstance(y, RecordBatch):
        data = y.read_numeric(0, y.names[0]) if task == "regression" else read_file_classes(y)
    else:
        data = _read_column(y)
    data.check_scalar_cells()
    data = mask_missing_values(data, missing_values)
    if task == "regression":
        option = format_parameter("task", "classification")
        remedy = f"pass {option}" if is_command_line() else "use classification"
        data, unit = parse_regression_target(data, unit, f" To predict labels, {remedy}.")
    else:
        check_finite_values(data)
    keep_mask = data.get_present_mask()
    if not keep_mask.any() and data.origin:
        column = f'column "{data.name}" of {data.origin.source_name}'
        raise InputError(f"{column} is empty. Use rows that have a target.")
    if not keep_mask.any():
        raise InputError("y has no values: every target is empty or NaN. Pass rows that have one.")
    if task == "regression":
        values = data.expand_to_rows(data.values.astype(np.float64), np.nan)
        return ParsedTarget(keep_mask, values[keep_mask], None, unit)
    classes, codes = np.unique(_get_class_labels(data), return_inverse=True)
    classes = classes[classes == classes]  # NaN sorts last, so the other codes stay valid.
    if isinstance(y, np.ndarray) and y.dtype.kind in "US":
        classes = classes.astype(y.dtype)
    codes = data.expand_to_rows(codes, -1)[keep_mask]
    return ParsedTarget(keep_mask, codes.astype(np.int64), classes)


def parse_regression_target(
    data: ColumnData, unit: str | None, advice: str = ""
) -> tuple[ColumnData, str | None]:
    """Return the target as numbers, and `unit`, which is inferred if it is None.

    An error about invalid cells ends with `advice`, which must suit the caller's options.
    """
    if data.kind in ("label", "datetime"):
        candidate = try_parse_numbers(data.to_labels(), unit)
        data, unit = candidate.apply_result(advice), candidate.spec.unit
    return mask_infinite(data), unit


def _read_column(y: Any) -> ColumnData:
    # Deferred, because the command line does not need narwhals.
    import narwhals.stable.v2 as nw

    from nearkin.tables.series_adapter import read_series

    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    # narwhals does not accept a library's bare array, and NumPy would lose its dtype.
    arrow, pandas = nw.dependencies.get_pyarrow(), nw.dependencies.get_pandas()
    if arrow and isinstance(y, arrow.Array):
        y = arrow.chunked_array([y])
    elif pandas and isinstance(y, pandas.api.extensions.ExtensionArray | pandas.Index):
        y = pandas.Series(y)
    column = nw.from_native(y, pass_through=True, allow_series=True)
    if isinstance(column, nw.DataFrame) and column.shape[1] == 1:
        column = column.get_column(column.columns[0])
    if isinstance(column, nw.Series):
        name = column.name
        return read_series(name if isinstance(name, str) and name else "y", column)
    array = to_array(y, "y")
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise InputError(
            f"y should be a 1d array, but its shape is {array.shape}. Pass one column of targets."
        )
    return read_array("y", array.reshape(-1))


def _get_class_labels(data: ColumnData) -> AnyArray:
    """Validate the values as class labels, and return them in their natural dtype."""
    labels = data.values
    if data.kind in ("datetime", "duration"):
        raise InputError(
            f"Unknown label type: {data.kind}. To use such values as classes, pass them as text."
        )
    if data.kind == "label":
        if all(isinstance(label, int | float | np.number | np.bool_) for label in labels):
            return np.array(labels.tolist())
        try:
            sorted(labels)
        except TypeError:
            types = " and ".join(sorted({type(label).__name__ for label in labels}))
            message = f"Unknown label type: y mixes {types}. Give all labels one type."
            raise InputError(message) from None
    elif labels.dtype.kind == "f":
        problem = "looks continuous, not like a class. Use regression, or pass the labels as text."
        data.raise_if_any(labels > np.floor(labels), problem)
    return labels


def read_file_classes(y: RecordBatch) -> ColumnData:
    """Return the class labels of a file: all strings, all integers or all booleans."""
    data = y.read_column(0, y.names[0])
    if data.kind == "boolean":
        return data
    data = data.to_labels()
    typos = class_spellings.find_label_typos(data)
    data = replace(data, values=np.array([typos.get(text, text) for text in data.texts], object))
    is_marker = find_missing_markers(data.texts)
    is_numeric = not infer_numbers(data.values)[0].is_invalid.any() and not is_marker.all()
    words = set(data.values[~is_marker])
    if not is_numeric and (len(words) != 2 or set(map(parse_boolean, words)) != {0, 1}):
        return data
    data = data.drop_unused_values(is_marker)  # Among numbers or booleans, NA is a missing value.
    if not is_numeric:
        return data
    # 1 and 1.0 are one class, under its shorter spelling. 007 and 7, or 1.1 and 1.10, are two.
    spellings = set(data.texts)
    pairs = ((text, re.sub(r"[.,]0{1,2}$", "", text)) for text in data.texts)
    texts = [shortened if shortened in spellings else text for text, shortened in pairs]
    if all(map(CANONICAL_INTEGER.fullmatch, texts)):
        return replace(data, kind="number", values=np.array(list(map(int, texts)), np.int64))
    return replace(data, values=np.array(texts, dtype=object))


def merge_boolean_classes(target: ParsedTarget) -> ParsedTarget:
    """Return `target` with one class for all spellings of yes and one for no, and warn of it."""
    if target.classes is None or not isinstance(target.classes[0], str):
        return target
    labels = target.classes.tolist()
    counts = np.bincount(target.values, minlength=len(labels)).tolist()
    if not (spellings := class_spellings.find_boolean_spellings(labels, counts)):
        return target
    class_spellings.warn_about_spellings(spellings)
    merged = np.array([spellings.get(label, label) for label in labels], target.classes.dtype)
    classes, codes = np.unique(merged, return_inverse=True)
    return replace(target, values=codes[target.values], classes=classes)
