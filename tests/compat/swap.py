"""A pytest plugin that runs scikit-learn's installed tests on nearkin's classes.

`make test-compat` loads it. Each test that is not in `differences.py` must pass unchanged.
"""

import re
from functools import partial

import pytest
import sklearn.impute
import sklearn.neighbors
from compat.differences import EXPECTED_FAILURES, MATCH_OVERRIDES, UNRELATED_PREFIXES
from sklearn.neighbors import _ball_tree, _kd_tree

import nearkin

_MODULES = (
    "neighbors.tests.test_neighbors",
    "neighbors.tests.test_graph",
    "neighbors.tests.test_lof",
    "neighbors.tests.test_neighbors_pipeline",
    "neighbors.tests.test_neighbors_tree",
    "neighbors.tests.test_kd_tree",
    "neighbors.tests.test_ball_tree",
    "impute.tests.test_knn",
    "impute.tests.test_common",
)


def pytest_configure(config):
    for package in (sklearn.neighbors, sklearn.impute):
        for name in set(package.__all__) & set(nearkin.__all__):
            setattr(package, name, getattr(nearkin, name))
    # The tests of the trees import them from private modules, also as their float64 base classes.
    for module, name in ((_kd_tree, "KDTree"), (_ball_tree, "BallTree")):
        for alias in (name, f"{name}64"):
            setattr(module, alias, getattr(nearkin, name))
    config.option.pyargs = True
    config.args = [f"sklearn.{module}" for module in _MODULES]


def _is_relevant(item):
    if item.path.name == "test_common.py":  # It tests every imputer.
        return "KNNImputer" in item.name
    return not item.originalname.startswith(UNRELATED_PREFIXES)


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not _is_relevant(item)])
    items[:] = filter(_is_relevant, items)
    for item in items:
        for pattern, reason in EXPECTED_FAILURES.items():
            if re.fullmatch(pattern, item.originalname) or re.fullmatch(pattern, item.name):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


def _raises_with_override(raises, overrides, *args, match=None, **kwargs):
    patterns = [pattern for substring, pattern in overrides.items() if substring in (match or "")]
    return raises(*args, match=patterns[0] if patterns else match, **kwargs)


@pytest.fixture(autouse=True)
def _override_match_patterns(request, monkeypatch):
    if overrides := MATCH_OVERRIDES.get(request.node.originalname):
        monkeypatch.setattr(
            pytest, "raises", partial(_raises_with_override, pytest.raises, overrides)
        )
