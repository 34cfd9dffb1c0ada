"""Keeps meta-estimators from passing `sample_weight` to a drop-in's `fit` on their own initiative.

scikit-learn's neighbors estimators take no `sample_weight`. Ours do, and a weight multiplies a
vote. A meta-estimator that finds the parameter assumes that a weight of 2 equals a repeated row:
`BaggingClassifier` would replace its bootstrap samples by weights, and predict differently.
"""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar


def hide_sample_weight[F: Callable[..., Any]](fit: F) -> F:
    """Remove `sample_weight` from the signature that `inspect` reports. `fit` still accepts it."""
    signature = inspect.signature(fit)
    parameters = [item for name, item in signature.parameters.items() if name != "sample_weight"]
    fit.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return fit


class WeightRoutingMixin:
    """Routes `sample_weight` to `score`, and to `fit` only after `set_fit_request`."""

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sample_weight": False}
    # From scikit-learn 1.10, True would request the weights for `fit` too.
    _auto_request_sample_weight = False

    def get_metadata_routing(self) -> Any:
        """Return the metadata requests, as `sklearn.base.BaseEstimator` does."""
        requests = super().get_metadata_routing()  # type: ignore[misc]
        if hasattr(requests.score, "add_auto_request"):  # New in scikit-learn 1.10.
            requests.score.add_auto_request("sample_weight")
        return requests
