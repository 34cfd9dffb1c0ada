"""Updates a model's classes and the levels of its categorical columns."""

import re
from dataclasses import replace

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.auto.fit_inputs import check_class_count
from nearkin.auto.model import AutoModel
from nearkin.errors import InputError
from nearkin.tables.class_spellings import match_boolean_classes
from nearkin.tables.column_data import ColumnData, to_text
from nearkin.tables.column_spec import ColumnSpec
from nearkin.tables.matching import UNSEEN, parse_boolean
from nearkin.tables.role_overrides import SET_BY_USER
from nearkin.tables.type_inference import create_category_spec

_INTEGER_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,17}")


def cast_labels(labels: AnyArray, classes: AnyArray) -> AnyArray:
    """Cast `labels` to the type of `classes`: a file has the text "1" where Python had a number."""
    labels, example = match_boolean_classes(labels, classes), classes.tolist()[0]
    if type(labels.tolist()[0]) is (class_type := type(example)):
        return labels
    texts = [to_text(label) for label in labels]
    if isinstance(example, str):
        return np.array(texts, object)
    if class_type is bool and UNSEEN not in (booleans := list(map(parse_boolean, texts))):
        return np.array(booleans, bool)
    if class_type in (int, float) and all(map(_INTEGER_PATTERN.fullmatch, texts)):
        return np.array(list(map(class_type, texts)))
    raise InputError(
        f"The classes are of the type {class_type.__name__}, such as {example!r}, but the new rows "
        f"have labels such as {labels.tolist()[-1]!r}. Give all labels one type."
    )


def add_classes[Model: AutoModel](model: Model, labels: AnyArray) -> Model:
    """Merge `labels` into the sorted classes. Return `model` itself if none is new."""
    assert model.classes is not None
    if set(labels.tolist()) <= set(model.classes.tolist()):
        return model
    if model.classes.dtype.kind in "US":
        labels = np.array(labels.tolist())
    classes = np.union1d(model.classes, labels)
    check_class_count(len(classes))
    return model.remap_classes(classes, np.searchsorted(classes, model.classes))


def replace_levels(column: ColumnSpec, levels: tuple[str, ...]) -> ColumnSpec:
    """Replace `column.levels`, and their count in `column.reason`."""
    if (reason := column.reason) != SET_BY_USER:
        values = ColumnData(column.name, "label", np.array(levels, object))
        reason = create_category_spec(values).reason
    return replace(column, levels=levels, reason=reason)
