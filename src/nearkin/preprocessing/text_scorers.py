"""Maps a sparse block of n-gram counts to coordinates: linear scores, and a count sketch."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.features.text import CHARACTER_OFFSET
from nearkin.preprocessing.feature_table import FeatureTable

# The cosine of two sketches has a standard error of about 1 / sqrt(this).
SKETCH_LENGTH = 128


@dataclass(frozen=True)
class TfidfWeighting:
    """Multiplies n-grams by their inverse document frequency, and normalizes each row."""

    vocabulary: AnyArray  # Ascending feature indices.
    # One per entry of `vocabulary`, and a last one for all other n-grams.
    weights: AnyArray

    @classmethod
    def fit(cls, matrix: Any, max_size: int) -> Self:
        """Keep the most frequent n-grams. Those of one row stay only if there is space for all."""
        vocabulary, counts = np.unique(matrix.indices, return_counts=True)
        size = min(max_size, np.count_nonzero(counts > 1))
        if 2 * len(vocabulary) > max_size:
            selected = np.sort(np.argsort(-counts, kind="stable")[:size])
            vocabulary, counts = vocabulary[selected], counts[selected]
        weights = 1 + np.log((1 + matrix.shape[0]) / (1 + np.append(counts, 1)))
        return cls(vocabulary.astype(np.int32), weights.astype(np.float32))

    def compute_weights(self, matrix: Any) -> tuple[AnyArray, AnyArray]:
        """Return each entry's TF-IDF and vocabulary index, which is past the end if it has none.

        Words and characters each get half of a row's squared norm.
        """
        indices = np.searchsorted(self.vocabulary, matrix.indices).astype(np.int32)
        indices[np.append(self.vocabulary, -1)[indices] != matrix.indices] = len(self.vocabulary)
        values = matrix.data * self.weights[indices]
        parts = 2 * np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
        parts += matrix.indices >= CHARACTER_OFFSET
        norms = np.sqrt(2 * np.bincount(parts, values * values)).astype(np.float32)
        return values / norms[parts], indices

    def transform(self, matrix: Any) -> Any:
        """Return a CSR array with a column per entry of `vocabulary`."""
        values, indices = self.compute_weights(matrix)
        is_known = indices < len(self.vocabulary)
        indptr = np.append(0, is_known.cumsum())[matrix.indptr].astype(matrix.indptr.dtype)
        shape = matrix.shape[0], len(self.vocabulary)
        return type(matrix)((values[is_known], indices[is_known], indptr), shape)


@dataclass(frozen=True)
class TextScorer:
    """A linear model of the TF-IDF of the input column `source_column`."""

    source_column: int
    weighting: TfidfWeighting
    coefficients: AnyArray  # A float32 row per entry of the vocabulary.
    intercepts: AnyArray
    missing_scores: AnyArray

    def transform(self, features: FeatureTable) -> AnyArray:
        block = features.get_block(self.source_column)
        scores = np.tile(self.missing_scores, (len(features), 1))
        if block.is_present.any():
            matrix = self.weighting.transform(block.get_present_features())
            scores[block.is_present] = matrix @ self.coefficients + self.intercepts
        return scores

    def scale_scores(self, gains: AnyArray) -> Self:
        return replace(
            self,
            coefficients=self.coefficients * gains,
            intercepts=self.intercepts * gains,
            missing_scores=self.missing_scores * gains,
        )

    def scrub(self, removed: FeatureTable, remaining: FeatureTable) -> Self:
        return self  # `auto.block_updates` replaces it.


@dataclass(frozen=True)
class TextSketch:
    """The count sketch of the TF-IDF (Charikar et al., 2002), which preserves cosines on average.

    It needs no target, and covers n-grams that no training row has.
    """

    source_column: int
    weighting: TfidfWeighting

    def transform(self, features: FeatureTable) -> AnyArray:
        block = features.get_block(self.source_column)
        sketches = np.zeros((len(features), SKETCH_LENGTH), np.float32)
        if block.is_present.any():
            matrix = block.get_present_features()
            values = self.weighting.compute_weights(matrix)[0]
            values[matrix.indices & SKETCH_LENGTH > 0] *= -1
            entries = values, matrix.indices % SKETCH_LENGTH, matrix.indptr
            shape = matrix.shape[0], SKETCH_LENGTH
            sketches[block.is_present] = type(matrix)(entries, shape).toarray()
        return sketches

    def scrub(self, removed: FeatureTable, remaining: FeatureTable) -> Self:
        return self  # `auto.block_updates` replaces it.
