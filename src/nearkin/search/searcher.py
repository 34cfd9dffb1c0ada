"""Searchers: an engine, with the validation and conversion that its queries need."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Any, ClassVar

import numpy as np

from nearkin.array_types import Ints
from nearkin.engines.append_only_array import AppendOnlyArray
from nearkin.engines.brute_force import MappedRows
from nearkin.engines.engine import Engine, Queries
from nearkin.engines.precomputed import DistanceRows, PrecomputedEngine
from nearkin.search.index import Index
from nearkin.validation import MatrixCheck, check_finite, check_finite_array, is_sparse

# Indexes rows. If they are a subset of a precomputed matrix, it also receives their indices.
SearcherFactory = Callable[[Any, Ints | None], "Searcher[Any]"]


def _as_csr(matrix: Any) -> Any:
    from scipy.sparse import csr_array  # Slow to import, and dense rows do without it.

    return csr_array(matrix, dtype=None if is_sparse(matrix) else np.float64)


def stack_rows(rows: Any, new_rows: Any) -> Any:
    """Append `new_rows` to `rows`. The result is dense if `rows` is."""
    if is_sparse(rows):
        from scipy.sparse import vstack

        return vstack([rows, _as_csr(new_rows)], "csr")
    return np.concatenate([rows, new_rows.toarray() if is_sparse(new_rows) else new_rows])


@dataclass(slots=True)
class Searcher[Backend = Any]:
    """Searches with one engine. An update returns a new searcher, with a rebuilt engine."""

    is_precomputed: ClassVar[bool] = False

    _backend: Backend
    # Converts a block of queries to the representation of the engine's rows.
    convert: Callable[[Any], Any] | None = None
    check: MatrixCheck = check_finite
    # Whether the engine accepts sparse blocks. Otherwise they are made dense.
    accepts_sparse: bool = False
    # Whether `convert` changes values, so that the engine cannot return the original rows.
    is_lossy: bool = False
    original_rows: AppendOnlyArray | None = None
    # Whether a small query should list extra neighbors, which avoids a second search if they are
    # tied. It affects only speed, so any thread may set it when it finds a long tie.
    expects_ties: bool = True

    @property
    def engine(self) -> Engine:
        """The engine that searches."""
        return self._backend  # type: ignore[return-value]

    def retain_original_rows(self, rows: Any) -> Searcher:
        """Store a copy of the `rows` from which this searcher was built, if it is lossy."""
        return replace(self, original_rows=AppendOnlyArray(rows.copy())) if self.is_lossy else self

    def get_original_rows(self, indices: Ints | None = None) -> Any:
        """Return the unconverted rows at `indices`, or all of them."""
        rows = self.engine.get_rows() if self.original_rows is None else self.original_rows.array
        return rows[np.arange(rows.shape[0]) if indices is None else indices]

    def append_rows(self, rows: Any, build: SearcherFactory) -> Searcher:
        """Append dense or CSR rows. `build` is the factory that created this searcher."""
        self.check(rows, "X")
        rows = stack_rows(self.get_original_rows(), rows)
        return build(rows, None).retain_original_rows(rows)

    def remove_rows(self, indices: Ints, build: SearcherFactory) -> Searcher:
        """Remove the rows at the ascending `indices`. At least one row must remain."""
        row_count = len(self.engine.groups.members)
        rows = self.get_original_rows(np.delete(np.arange(row_count), indices))
        return build(rows, None).retain_original_rows(rows)

    def check_self_query(self) -> None:
        """Raise `InputError` if the indexed rows cannot be used as queries."""

    def prepare_queries(self, matrix: Any, name: str) -> Queries:
        """Validate the values of a dense or CSR matrix, and convert it lazily for the engine."""
        self.check(matrix, name)
        if is_sparse(matrix) and not self.accepts_sparse:
            matrix = MappedRows(matrix, methodcaller("toarray"))
        return matrix if self.convert is None else MappedRows(matrix, self.convert)


@dataclass(slots=True)
class IndexSearcher(Searcher[Index]):
    """Searches with an `Index`, which supports incremental updates and the GPU."""

    # Longer lists slow an index down, so it lists them only after it has found a long tie.
    expects_ties: bool = False

    @property
    def engine(self) -> Engine:
        return self._backend.engine

    def append_rows(self, rows: Any, build: SearcherFactory) -> Searcher:
        if is_sparse(rows):
            self.check(rows, "X")
            rows = rows.toarray()
        if self.original_rows is None:  # `replace` would add measurably to a one-row update.
            index = self._backend._copy_with_rows(rows)
            return IndexSearcher(index, expects_ties=self.expects_ties)
        index = self._backend._copy_with_rows(self.prepare_queries(rows, "X")[:])
        return replace(self, _backend=index, original_rows=self.original_rows.append_rows(rows))

    def remove_rows(self, indices: Ints, build: SearcherFactory) -> Searcher:
        index = self._backend._copy_without_rows(indices)
        original_rows = self.original_rows and self.original_rows.remove_rows(indices)
        return replace(self, _backend=index, original_rows=original_rows)

    def prepare_queries(self, matrix: Any, name: str) -> Queries:
        if type(matrix) is np.ndarray and self.convert is None:
            check_finite_array(matrix, name)
            return matrix
        return super().prepare_queries(matrix, name)


class SparseSearcher(Searcher[Engine]):
    """Searches with an engine that accepts only sparse queries."""

    __slots__ = ()

    def prepare_queries(self, matrix: Any, name: str) -> Queries:
        self.check(matrix, name)
        assert self.convert is not None
        return MappedRows(_as_csr(matrix), self.convert)


class PrecomputedSearcher(Searcher[PrecomputedEngine]):
    """Searches a matrix of distances."""

    __slots__ = ()
    is_precomputed = True

    def get_original_rows(self, indices: Ints | None = None) -> Any:
        return self._backend.rows if indices is None else self._backend.rows[indices]

    def check_self_query(self) -> None:
        self._backend.check_unchanged()

    def prepare_queries(self, matrix: Any, name: str) -> Queries:
        self.check(matrix, name)
        return DistanceRows(matrix)
