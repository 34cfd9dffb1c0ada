"""The classifier and the regressor, for training rows that are partitioned across a cluster."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from nearkin import estimators
from nearkin.distributed import worker_voting as voting
from nearkin.distributed.alignment import load_aligned_values
from nearkin.distributed.partitions import Client, Delayed, PartitionedArray, get_default_client
from nearkin.distributed.sharded_index import (
    OutputSpec,
    ShardedIndex,
    concatenate_delayed,
    load_training_rows,
    validate_index_params,
)
from nearkin.errors import InputError
from nearkin.estimators.class_weights import (
    compute_fixed_class_weights,
    expand_class_weight,
    is_balanced,
)
from nearkin.estimators.label_encoding import merge_classes
from nearkin.estimators.weight_routing import WeightRoutingMixin, hide_sample_weight
from nearkin.neighbors.distance_weights import Weighting
from nearkin.neighbors.sample_weights import (
    check_nonzero_weights,
    compute_balanced_weights,
    rescale_weights,
)
from nearkin.neighbors.voting import compute_weight_scale
from nearkin.validation import as_count


class _DistributedKNeighbors(WeightRoutingMixin, BaseEstimator):
    # The single-machine estimator, which validates the parameters.
    _LOCAL_CLASS: Any

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weighting = "uniform",
        p: float = 2,
        metric: str = "minkowski",
        device: str = "cpu",
    ) -> None:
        self.n_neighbors, self.weights = n_neighbors, weights
        self.metric, self.p, self.device = metric, p, device

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_shards")

    def kneighbors(
        self, X: Any, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return the distances and ids of each query's nearest rows, as Dask arrays."""
        k = self._resolve_k(X, n_neighbors)
        distances, ids = self._shards.query(X, "X", k)
        return (distances, ids) if return_distance else ids

    def _check_settings(self) -> None:
        # Only the workers need to have the device.
        self._LOCAL_CLASS(**self.get_params(deep=False) | {"device": "cpu"})._check_settings()

    def _load_training_data(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Client, PartitionedArray, PartitionedArray, list[Delayed]]:
        """Return the client, the rows, their targets, and the weights of each partition of rows."""
        self.__dict__.pop("_shards", None)
        self._check_settings()
        self._index_params = validate_index_params(self.metric, self.p, self.device)
        client = get_default_client()
        rows = load_training_rows(client, X, with_index=True)
        weights = _load_sample_weights(client, X, rows, sample_weight)
        return client, rows, load_aligned_values(client, X, rows, y, "y"), weights

    def _build_index(
        self, client: Client, X: PartitionedArray, targets: list[Delayed], column_counts: list[int]
    ) -> None:
        """Index `X`, given each partition's `ShardTargets` and each output's column count."""
        futures = client.compute(targets)
        summaries = client.gather(client.map(voting.summarize_weights, futures))
        active_counts, max_weights = map(np.array, zip(*summaries, strict=True))
        check_nonzero_weights(max_weights)
        self._active_count = int(active_counts.sum())
        config = voting.VoteConfig(column_counts, compute_weight_scale(max_weights))
        self._vote_config = config
        build_shard = partial(voting.VotingShard, config=config, index_params=self._index_params)
        self._shards = ShardedIndex(client, X, build_shard, futures)
        self.n_samples_fit_, self.n_features_in_ = self._shards.shape
        self.__dict__.pop("feature_names_in_", None)
        if X.column_names and all(isinstance(name, str) for name in X.column_names):
            self.feature_names_in_ = np.array(X.column_names, object)

    def _resolve_k(self, X: Any, n_neighbors: int | None) -> int:
        check_is_fitted(self)
        if X is None:
            raise InputError("X is None, but a distributed estimator needs query rows.")
        k = as_count(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors")
        if k > self._active_count:
            raise InputError(
                f"n_neighbors is {k}, but the model has {self._active_count} rows of weight "
                "above 0. Lower n_neighbors, or fit on more rows."
            )
        return k

    def _run_vote(self, X: Any, predict: Callable[..., Any], *specs: OutputSpec) -> list[da.Array]:
        """Apply `predict` to each block's `MergedVotes`. It returns one array per spec."""
        k, shards, results = self._resolve_k(X, None), self._shards, []
        self._check_settings()  # They may have changed since the fit.
        blocks, length = shards.split_queries(X, "X", k + 1), min(k + 1, self._active_count)
        is_complete = length == self._active_count
        weight_neighbors = partial(
            voting.weight_neighbors, k=k, weighting=self.weights, is_complete=is_complete
        )
        aggregate_votes = dask.delayed(partial(voting.aggregate_votes, predict, self._vote_config))
        factories = shards.create_task_factories()
        # The search is submitted first, or each shard's next task would carry its whole graph.
        searches = list(map(dask.delayed(weight_neighbors), shards.find_nearest(blocks, length)))
        futures = shards.client.compute(searches, optimize_graph=False)
        for block, lists in zip(blocks, map(dask.delayed, futures), strict=True):
            votes = [create(voting.collect_shard_votes, block.rows, lists) for create in factories]
            results.append(aggregate_votes(lists, *votes))
        return shards.compute_arrays(blocks, results, *specs)

    def _predict_for_scoring(self, X: Any, y: Any, sample_weight: Any) -> list[da.Array]:
        """Return the predicted and the true targets, with a column per output, and the weights."""
        check_is_fitted(self)
        client = self._shards.client
        queries = PartitionedArray.from_matrix(client, X, "X", with_index=True)
        y_pred = self.predict(queries)
        if not len(y_pred):
            raise InputError("X has no rows, so there is nothing to score.")
        targets = load_aligned_values(client, X, queries, y, "y")
        y_pred, ranges = y_pred.reshape(len(y_pred), -1), targets.row_ranges
        if (targets.row_shape or (1,)) != y_pred.shape[1:]:
            raise InputError(f"y must have {y_pred.shape[1]} output(s), as it had in fit.")
        spec = targets.row_shape, y_pred.dtype
        y_true = concatenate_delayed(targets.slice_rows(ranges), ranges, spec).reshape(y_pred.shape)
        weights = _load_sample_weights(client, X, queries, sample_weight)
        return [y_pred, y_true, concatenate_delayed(weights, queries.row_ranges, ((), float))]


def _load_sample_weights(
    client: Client, X: Any, rows: PartitionedArray, weights: Any
) -> list[Delayed]:
    ranges, partitions = rows.row_ranges, [weights] * len(rows.partitions)
    if not (weights is None or np.isscalar(weights)):
        aligned = load_aligned_values(client, X, rows, weights, "sample_weight")
        partitions = aligned.slice_rows(ranges)
    return list(map(dask.delayed(voting.validate_shard_weights), partitions, ranges, strict=True))


class KNeighborsClassifier(ClassifierMixin, _DistributedKNeighbors):
    """`nearkin.KNeighborsClassifier` for Dask arrays or data frames, on the current `Client`.

    It supports the metrics of `nearkin.Index`, and returns Dask arrays.
    """

    __module__ = "nearkin.distributed"  # Pickles refer to the class by its public name.
    _LOCAL_CLASS = estimators.KNeighborsClassifier

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weighting = "uniform",
        p: float = 2,
        metric: str = "minkowski",
        class_weight: Any = None,
        tie_break: str = "first",
        device: str = "cpu",
    ) -> None:
        self.class_weight, self.tie_break = class_weight, tie_break
        super().__init__(n_neighbors, weights=weights, p=p, metric=metric, device=device)

    @hide_sample_weight
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Index the rows `X`. `y` and `sample_weight` are aligned with them: see docs/dask.md."""
        client, rows, targets, weights = self._load_training_data(X, y, sample_weight)
        partition_labels = client.gather(client.map(voting.find_classes, targets.partitions))
        labels = reduce(lambda left, right: merge_classes(left, right)[0], partition_labels)
        specs = expand_class_weight(self.class_weight, len(labels))
        class_weights = compute_fixed_class_weights(specs, labels)
        encode = partial(voting.encode_class_targets, labels, specs, class_weights)
        tasks = map(dask.delayed(encode), targets.slice_rows(rows.row_ranges), weights, strict=True)
        self._build_index(client, rows, list(tasks), list(map(len, labels)))
        for output in (index for index, spec in enumerate(specs) if is_balanced(spec)):
            task = np.zeros(len(labels[output]))
            for create_task in self._shards.create_task_factories():
                task = create_task(voting.add_class_totals, output, task)
            totals = client.compute(task, optimize_graph=False).result()
            class_weights[output] = rescale_weights(compute_balanced_weights(totals))
        self._labels, self._class_weights, self.outputs_2d_ = labels, class_weights, len(labels) > 1
        self.classes_ = labels if self.outputs_2d_ else labels[0]
        return self

    def predict(self, X: Any) -> da.Array:
        """Return the predicted class of each row of `X`."""
        check_is_fitted(self)
        predict = partial(voting.predict_labels, self._labels, self._class_weights, self.tie_break)
        row_shape = (len(self._labels),) if self.outputs_2d_ else ()
        return self._run_vote(X, predict, (row_shape, np.result_type(*self._labels)))[0]

    def predict_proba(self, X: Any) -> da.Array | list[da.Array]:
        """Return each class's vote fraction. With several outputs, return a list of arrays."""
        check_is_fitted(self)
        predict = partial(voting.predict_vote_fractions, self._class_weights)
        arrays = self._run_vote(X, predict, *(((len(labels),), float) for labels in self._labels))
        return arrays if self.outputs_2d_ else arrays[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, which is computed on the cluster."""
        y_pred, y_true, weights = self._predict_for_scoring(X, y, sample_weight)
        return float(da.average((y_pred == y_true).all(axis=1), weights=weights))


class KNeighborsRegressor(RegressorMixin, _DistributedKNeighbors):
    """`nearkin.KNeighborsRegressor` for Dask arrays or data frames, on the current `Client`.

    It supports the metrics of `nearkin.Index`, and returns Dask arrays.
    """

    __module__ = "nearkin.distributed"  # Pickles refer to the class by its public name.
    _LOCAL_CLASS = estimators.KNeighborsRegressor

    @hide_sample_weight
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Index the rows `X`. `y` and `sample_weight` are aligned with them: see docs/dask.md."""
        client, rows, targets, weights = self._load_training_data(X, y, sample_weight)
        encode = dask.delayed(voting.encode_numeric_targets)
        tasks = map(encode, targets.slice_rows(rows.row_ranges), weights, strict=True)
        self._target_shape = targets.row_shape
        self._build_index(client, rows, list(tasks), [1 + (targets.row_shape or (1,))[0]])
        return self

    def predict(self, X: Any) -> da.Array:
        """Return the weighted mean target of the neighbors of each row of `X`."""
        check_is_fitted(self)
        predict = partial(voting.predict_means, self._target_shape)
        return self._run_vote(X, predict, (self._target_shape, float))[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², which is computed on the cluster."""
        y_pred, y_true, weights = self._predict_for_scoring(X, y, sample_weight)
        # R² is scale-invariant, so y is rescaled to keep its squares within float64.
        exponent = da.frexp(abs(y_true).max())[1]
        y_pred, y_true = da.ldexp(y_pred, -exponent), da.ldexp(y_true, -exponent)
        mean = partial(da.average, axis=0, weights=weights)
        squares = (y_true - y_pred) ** 2, (y_true - mean(y_true)) ** 2
        mse, variance = dask.compute(*map(mean, squares))
        # As in scikit-learn, a constant output scores 1 if it is predicted exactly, and else 0.
        return float(np.mean(1 - np.divide(mse, variance, out=np.sign(mse), where=variance > 0)))
