"""The self-tuning estimators' embedding, as a transformer and as a neighbor search."""

from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from nearkin.array_types import AnyArray
from nearkin.auto.model import AutoModel
from nearkin.estimators.input_validation import resolve_n_jobs
from nearkin.estimators.query_mixins import resolve_neighbor_count


class AutoEmbeddingMixin(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    """`Pipeline.set_output` rejects a step that has `transform` but is no full transformer."""

    _model: AutoModel
    n_jobs: int | None
    fit: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []  # A learned embedding is float32.
        return tags

    @property
    def _n_features_out(self) -> int:
        return self._model.index.shape[1]

    def transform(self, X: Any) -> AnyArray:
        """Return each row's embedding: the vector between which `metric_` measures distances."""
        return self._model.encode_rows(X, resolve_n_jobs(self.n_jobs)).embeddings

    def fit_transform(self, X: Any, y: Any, **fit_params: Any) -> AnyArray:
        """Fit, and return the embeddings that the model searches, with a row for each of `X`.

        Unlike in `transform`, a training row has out-of-fold scores, which do not leak its target
        to the next step of a pipeline.
        """
        model = self.fit(X, y, **fit_params)._model
        features = model.parse_features(X)
        # A row that is not stored is encoded as a query, as is any index past the stored scores.
        indices = np.full(len(features), len(model.dataset))
        indices[model.dataset.row_ids] = np.arange(len(model.dataset))
        return model.encode_training_rows(features, indices, resolve_n_jobs(self.n_jobs)).embeddings

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return the distances and row numbers of each row's nearest training rows that vote.

        Both have the shape (queries, `n_neighbors`), which defaults to `k_`. With `X=None`, each of
        `row_numbers_` is a query, and is excluded from its own neighbors.
        """
        model, threads = self._model, resolve_n_jobs(self.n_jobs)
        reference_set = model.reference_set
        if n_neighbors is None:
            n_neighbors = max(1, min(model.k, reference_set.active_count - (X is None)))
        k = resolve_neighbor_count(reference_set, n_neighbors, X is None)
        if X is None:
            distances, indices = _find_training_neighbors(model, k, threads)
        else:
            embeddings = model.encode_rows(X, threads).embeddings
            distances, indices = reference_set.find_nearest(embeddings, k, threads)
        row_ids = model.dataset.row_ids[model.reference_indices[indices]]
        return (distances, row_ids) if return_distance else row_ids


def _find_training_neighbors(
    model: AutoModel, k: int, threads: int | None
) -> tuple[AnyArray, AnyArray]:
    """Search for every stored row, including those that do not vote."""
    row_count, find_nearest = len(model.dataset), model.reference_set.find_nearest
    distances, indices = np.empty((row_count, k)), np.empty((row_count, k), np.int64)
    voting = model.reference_indices
    distances[voting], indices[voting] = find_nearest(None, k, threads)
    if len(others := np.delete(np.arange(row_count), voting)):
        features = model.parse_features(model.dataset.table.to_source(others))
        embeddings = model.encode_training_rows(features, others, threads).embeddings
        distances[others], indices[others] = find_nearest(embeddings, k, threads)
    return distances, indices
