import numpy as np
import pytest

from nearkin.auto.target_leakage import find_leaking_columns
from nearkin.preprocessing.feature_table import FeatureTable, Targets
from nearkin.tables.matching import MISSING
from nearkin.tables.schema import ParsedTable

ROW_COUNT = 2000
GENERATOR = np.random.default_rng(0)
NOISE, VALUES = GENERATOR.normal(size=(2, ROW_COUNT))
UNIQUE_CODES = np.arange(ROW_COUNT)


def find_leaks(codes, values, class_count, groups=None, numbers=NOISE):
    """Test a numeric column 0 and a categorical column 1."""
    table = ParsedTable(numbers[:, None], codes[:, None].astype(np.int32))
    values = (values > 0).astype(np.int64) if class_count else values
    targets = Targets(values, class_count, np.ones(len(values)), groups)
    features = FeatureTable(table, (codes.max() + 1,), np.arange(2))
    return find_leaking_columns(features, targets, np.random.default_rng(0)).tolist()


@pytest.mark.parametrize("class_count", [0, 2])
class TestLeakingColumns:
    @pytest.mark.parametrize("repeat_count", [60, 400])
    def test_ignores_nearly_unique_column(self, class_count, repeat_count):
        codes = UNIQUE_CODES % (ROW_COUNT - repeat_count)
        assert find_leaks(codes, VALUES[codes], class_count) == []

    def test_ignores_id_of_duplicated_rows(self, class_count):
        codes = UNIQUE_CODES // 2
        assert find_leaks(codes, VALUES[codes], class_count, numbers=NOISE[codes]) == []

    def test_ignores_columns_that_are_constant_in_groups(self, class_count):
        groups = UNIQUE_CODES // 100
        assert find_leaks(groups, VALUES[groups], class_count, groups, NOISE[groups]) == []

    @pytest.mark.parametrize("groups", [None, UNIQUE_CODES % 3])
    @pytest.mark.parametrize("level_count", [10, 400])
    def test_reports_levels_that_determine_target(self, class_count, level_count, groups):
        codes = np.random.default_rng(1).integers(level_count, size=ROW_COUNT)
        assert find_leaks(codes, VALUES[codes], class_count, groups) == [1]

    def test_reports_monotonic_function_of_target(self, class_count):
        assert find_leaks(UNIQUE_CODES % 5, VALUES, class_count, numbers=np.exp(VALUES)) == [0]


def test_leaking_columns_reports_text_that_is_present_in_one_class_only():
    assert find_leaks(np.where(VALUES > 0, UNIQUE_CODES, MISSING), VALUES, 2) == [1]
