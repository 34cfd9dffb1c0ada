from dataclasses import replace

import numpy as np
import pytest

from nearkin.preprocessing.feature_table import FeatureTable, Targets
from nearkin.preprocessing.value_levels import ValueLevels, fit_value_levels
from nearkin.tables.matching import UNSEEN
from nearkin.tables.schema import ParsedTable


def create_features(numbers):
    table = ParsedTable(numbers, np.empty((len(numbers), 0), np.int32))
    return FeatureTable(table, (), np.arange(numbers.shape[1]))


@pytest.mark.parametrize("class_count", [0, 2])
def test_fit_value_levels_selects_only_rough_column_of_independent_rows(class_count):
    rng = np.random.default_rng(0)
    integers = rng.integers(60, size=(3000, 3))
    values = integers[:, 0] / 20 + rng.normal(size=60)[integers[:, 2]] + rng.normal(size=3000)
    targets = Targets(
        (values > 1.5) * 1 if class_count else values, class_count, np.ones(3000), None
    )
    features = create_features(integers * 0.5)
    assert [levels.column for levels in fit_value_levels(features, targets)] == [2]
    assert not fit_value_levels(features, replace(targets, groups=integers[:, 2]))
    assert not fit_value_levels(features, replace(targets, times=np.arange(3000.0)))


def test_compute_codes_matches_exact_values_and_scrub_keeps_their_codes():
    levels = ValueLevels(0, np.array([1.0, 2.5, 4.0]), np.arange(3), 3)
    numbers = np.array([[0], [1], [2.5], [3], [4], [np.inf]])
    assert levels.compute_codes(numbers).tolist() == [UNSEEN, 0, 1, UNSEEN, 2, UNSEEN]
    scrubbed = levels.scrub(create_features(numbers[3:]))
    assert scrubbed.compute_codes(numbers).tolist() == [UNSEEN] * 4 + [2, UNSEEN]
    assert (levels.scrub(create_features(numbers[:1])).compute_codes(numbers) == UNSEEN).all()
