"""The metric registry agrees with scikit-learn's names and with `Index`."""

import numpy as np
import pytest
from sklearn.neighbors import VALID_METRICS

from nearkin import Index, InputError
from nearkin.engines.sparse import SPARSE_METRICS
from nearkin.search import metric_registry


def test_registry_has_every_tree_metric_of_scikit_learn():
    unregistered = set(VALID_METRICS["ball_tree"]) - {
        *metric_registry.METRICS,
        *metric_registry.METRIC_ALIASES,
    }
    assert unregistered == {"pyfunc"}


def test_aliases_exponents_and_sparse_metrics_refer_to_index_metrics():
    names = (
        *metric_registry.METRIC_ALIASES.values(),
        *metric_registry.METRIC_BY_EXPONENT.values(),
        *SPARSE_METRICS,
    )
    assert set(names) <= set(metric_registry.INDEX_METRICS)


@pytest.mark.parametrize(("p", "name"), metric_registry.METRIC_BY_EXPONENT.items())
def test_parse_metric_resolves_special_minkowski_exponents(p, name):
    assert metric_registry.parse_metric("minkowski", p) == metric_registry.parse_metric(name, None)


@pytest.mark.parametrize("name", ["jaccard", "l2"])
def test_index_rejects_other_registered_names(name):
    with pytest.raises(InputError, match="Unknown metric"):
        Index(np.eye(2), name)
