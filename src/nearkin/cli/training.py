"""Fits a model from a table and the options of `fit`."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import click
import numpy as np

from nearkin.array_types import AnyArray, Floats
from nearkin.auto.fitting import fit_model
from nearkin.auto.model import AutoModel
from nearkin.cli.class_matching import ClassMatcher
from nearkin.cli.table_input import clear_target_cells, find_column
from nearkin.cli.task_detection import CLASSIFICATION, DetectedTask, detect_task
from nearkin.errors import InputError
from nearkin.formatting import format_names
from nearkin.tables.class_spellings import (
    find_label_typos,
    match_class_weights,
    warn_about_spellings,
)
from nearkin.tables.column_data import to_text
from nearkin.tables.invalid_cells import defer_invalid_cells
from nearkin.tables.record_batch import RecordBatch
from nearkin.tables.sentinels import mask_missing_values, normalize_missing_values
from nearkin.tables.target import read_target
from nearkin.tuning.settings import Settings

# A target with more classes than this, and mostly singleton rows, is an id or free text.
_MAX_SINGLETON_CLASSES = 50
_REGRESSION_SCORINGS = ("rmse", "mae")


class SpecialColumns(NamedTuple):
    """The exact names of the columns that are not features."""

    target: str
    weight: str | None
    group: str | None

    @classmethod
    def from_options(
        cls, names: Sequence[str], target: str, weight: str | None, group: str | None
    ) -> Self:
        """Match the arguments of --target, --sample-weight and --groups to the table's `names`."""
        columns = cls(
            find_column(names, target, "--target"),
            weight and find_column(names, weight, "--sample-weight"),
            group and find_column(names, group, "--groups"),
        )
        if len(set(columns.names)) < len(columns.names):
            raise click.UsageError("--target, --sample-weight and --groups need a column each.")
        if len(columns.names) == len(names):
            raise InputError(f'The table has no other column from which to predict "{target}".')
        return columns

    @property
    def names(self) -> list[str]:
        """The names that are not None."""
        return [name for name in self if name]

    def parse_roles(
        self, names: Sequence[str], ignored: Iterable[str], assignments: Iterable[str]
    ) -> dict[str, Any]:
        """Parse the arguments of --ignore and --role as the `roles` setting."""
        requests: list[tuple[str, str, Any]] = []
        for text in ignored:
            tokens = [text] if text.casefold() in map(str.casefold, names) else text.split(",")
            requests += [("--ignore", token, "ignored") for token in tokens]
        for text in assignments:
            argument, _, role = text.rpartition("=")
            if not argument:
                raise click.BadParameter(f'"{text}" is not like zip=category.', param_hint="--role")
            levels = [level.strip() for level in role.split(",")]
            requests.append(("--role", argument, levels if len(levels) > 1 else levels[0].lower()))
        roles: dict[str, Any] = {}
        for option, argument, role in requests:
            name = find_column(names, argument, option)
            if name in self.names or roles.setdefault(name, role) != role:
                message = f'Another option already says what to do with "{name}". Keep one.'
                raise click.BadParameter(message, param_hint=option)
        return roles

    def parse_time(self, names: Sequence[str], argument: str) -> str | None:
        """Parse the argument of --time as the `time` argument of `fit_model`."""
        if (keyword := argument.lower()) in ("auto", "none"):
            return None if keyword == "none" else keyword
        if (name := find_column(names, argument, "--time")) in self.names:
            message = f'Another option already says what to do with "{name}". Keep one.'
            raise click.BadParameter(message, param_hint="--time")
        return name

    def read_weights_and_groups(self, batch: RecordBatch) -> tuple[Floats | None, AnyArray | None]:
        """Return the sample weights and the group labels, each None if there is no such column."""
        weights = batch.read_numbers(self.weight) if self.weight else None
        if weights is not None and not (is_valid := (weights >= 0) & (weights < np.inf)).all():
            raise InputError(
                f'{batch.format_location(int(is_valid.argmin()))}, column "{self.weight}": '
                "a weight must be a number of 0 or more. Use 0 to leave the row out."
            )
        return weights, batch.read_labels(self.group) if self.group else None


def parse_encoders(names: Sequence[str], arguments: Sequence[str]) -> str | dict[str, str] | None:
    """Parse the arguments of --encoder, NAME or COLUMN=NAME, as the `encoders` setting."""
    if len(arguments) == 1 and ("=" not in arguments[0] or Path(arguments[0]).is_dir()):
        return arguments[0]
    encoders = {}
    for text in arguments:
        column, _, encoder = text.rpartition("=")
        if not (column and encoder):
            message = f'"{text}" is not like photo=facebook/dinov2-small.'
            raise click.BadParameter(message, param_hint="--encoder")
        encoders[find_column(names, column, "--encoder")] = encoder
    return encoders or None


def fit_from_table(
    batch: RecordBatch,
    columns: SpecialColumns,
    task_name: str | None,
    options: dict[str, Any],
    time: str | None = "auto",
) -> AutoModel:
    """Fit a model. `options` holds the fields of `Settings` except `task`, which None infers."""
    name = columns.target
    y = batch.select_column(name)
    sentinels = normalize_missing_values(options.get("missing_values"))
    target = mask_missing_values(y.read_numeric(0, name), sentinels)
    if not target.get_present_mask().any():
        raise InputError(f'The target "{name}" is empty in every row of {batch.source_name}.')
    with defer_invalid_cells() as log:  # Reported together with the invalid features.
        task = DetectedTask(task_name, "") if task_name else detect_task(target)
    _check_task_options(task, options)
    if task.name == CLASSIFICATION:
        is_invalid = np.isin(y.line_numbers, log.get_locations(name))
        y = clear_target_cells(y, name, is_invalid)
        if not task_name:
            _check_class_cardinality(name, target.to_labels().count_values())
        warn_about_spellings(find_label_typos(target.to_labels()))
        if isinstance(weights := options["class_weight"], dict):
            options = options | {"class_weight": _resolve_class_weights(weights, y)}
    try:
        settings = Settings(task.name, **options)
    except InputError as error:
        raise click.UsageError(str(error)) from None
    model = fit_model(
        batch.drop_columns(*columns.names),
        y,
        settings,
        *columns.read_weights_and_groups(batch),
        time=time,
        target_name=name,
        weight_name=columns.weight,
        group_name=columns.group,
    )
    metadata = {"file": Path(os.path.abspath(batch.source_name)).name, "task_reason": task.reason}
    return replace(model, metadata=metadata)


def _check_task_options(task: DetectedTask, options: dict[str, Any]) -> None:
    scoring, is_classifier = options["scoring"], task.name == CLASSIFICATION
    is_regression_scoring = scoring in _REGRESSION_SCORINGS
    conflicts = {
        "--trend": is_classifier and options["trend"] is True,
        "--class-weight": not is_classifier and options["class_weight"] is not None,
        "--threshold": not is_classifier and options.get("threshold") is not None,
        "--cost": not is_classifier and options.get("costs") is not None,
        f"--scoring {scoring}": scoring != "auto" and is_regression_scoring == is_classifier,
    }
    reason = f", because the target {task.reason}" if task.reason else ""
    for option, is_conflict in conflicts.items():
        if is_conflict:
            raise click.UsageError(
                f"{option} does not apply: this is {task.name}{reason}. Drop it, or change --task."
            )


def _check_class_cardinality(name: str, counts: AnyArray) -> None:
    if len(counts) > _MAX_SINGLETON_CLASSES and 2 * np.count_nonzero(counts == 1) > counts.sum():
        raise InputError(
            f'The target "{name}" has {len(counts):,} different values in {counts.sum():,} rows, '
            "so it looks like names or free text. Check --target, or pass --task classification."
        )


def _resolve_class_weights(weights: dict[str, float], target: RecordBatch) -> dict[Any, float]:
    classes = read_target(target, CLASSIFICATION).classes
    assert classes is not None
    matcher, class_names = ClassMatcher(classes), format_names(classes.tolist())
    weights = match_class_weights(weights, np.array(list(map(to_text, classes)), object))
    for argument in weights:
        if matcher.find_class(argument) is None:
            message = f'There is no class "{argument}". The classes are {class_names}.'
            raise click.BadParameter(message, param_hint="--class-weight")
    return {matcher.find_class(argument): weight for argument, weight in weights.items()}
