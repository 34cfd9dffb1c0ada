import numpy as np

from nearkin import AutoKNNClassifier
from nearkin.preprocessing.basis_expansion import BasisExpansion
from nearkin.preprocessing.feature_table import FeatureTable, Targets
from nearkin.tables.schema import ParsedTable


def test_lookup_table_equals_linear_map_of_terms():
    rng = np.random.default_rng(0)
    numbers = np.column_stack(
        [rng.lognormal(size=300), rng.integers(32, size=300), np.ones(300), rng.random(300) < 0.2]
    )
    table = ParsedTable(numbers, rng.integers(-1, 4, (300, 2), np.int32))
    targets = Targets(rng.normal(size=300), 0, np.ones(300), None)
    expansion = BasisExpansion(FeatureTable(table, (4, 4), np.arange(6)), targets, "auto", rng)
    weights = rng.normal(size=(expansion.matrix.shape[1], 11))
    actual = expansion.build_lookup_table(weights).transform(table)
    np.testing.assert_allclose(actual, expansion.matrix @ weights, atol=1e-4)


def test_target_encoding_separates_hundreds_of_classes():
    rng = np.random.default_rng(0)
    y = np.arange(1500) % 250
    codes = np.where(rng.random(1500) < 0.9, y, rng.integers(250, size=1500))
    X = np.char.add("shop ", codes.astype(str))[:, None]
    assert AutoKNNClassifier().fit(X[:1250], y[:1250]).score(X[1250:], y[1250:]) > 0.8
