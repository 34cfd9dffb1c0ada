"""`Index`, the public search over dense rows, and its fields in a model file.

Only the rows are saved: an engine's codes suit one CPU, and a kernel would have to trust them.
"""

from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.engines.dense import as_kernel_matrix
from nearkin.engines.device import get_array_library, get_device_or_cpu, validate_device
from nearkin.engines.engine import Engine
from nearkin.engines.masked_search import find_nearest_masked
from nearkin.engines.row_ids import RowIdMap, check_ids_known, get_write_lock, parse_row_ids
from nearkin.engines.segmented import SegmentedEngine
from nearkin.errors import InputError
from nearkin.search.engine_selection import build_engine
from nearkin.search.metric_registry import get_min_distance, parse_metric
from nearkin.storage import model_file
from nearkin.storage.atomic_file import StrPath
from nearkin.storage.field_reader import NUMERIC_DTYPES, FieldReader
from nearkin.storage.pickling import STATE_KEY, deserialize_state, serialize_state
from nearkin.validation import as_count, as_matrix, as_radii, as_row_mask, check_finite_array

INDEX_KIND = "Index"
# A pickle holds the fields of a model file instead of these instance attributes.
_INTERNAL_ATTRIBUTES = frozenset(
    {"_build", "_device", "_kernel_metric", "_metric", "_p", "_version", "_template", "_threads"}
)


class IndexState(NamedTuple):
    """The contents of an index, without its settings."""

    rows: AnyArray
    # Ascending, one per row.
    ids: Ints
    next_id: int


class _IndexVersion(NamedTuple):
    """An index between two updates. It is immutable, so a query needs no lock."""

    engine: Engine
    ids: RowIdMap
    next_id: int
    # A matrix of 0 rows, with the dtype and the column count of the index.
    empty_rows: AnyArray


class Index:
    """Exact nearest-neighbor search over the rows of a matrix.

    Parameters
    ----------
    X : array of shape (rows, columns)
        Finite real numbers of any dtype. The index keeps its own copy, in that dtype.
    metric : str
        "euclidean", "manhattan", "minkowski", "chebyshev", "cosine", "hamming", or
        "inner_product", whose distance is the negated product.
    p : float
        The exponent of "minkowski": any number above 0. Other metrics ignore it.
    threads : int or None
        The maximum thread count. None means all allowed cores.
    device : str
        "cpu", or "cuda" for an NVIDIA GPU, which gives the same results. There, rows and queries
        may also be PyTorch or CuPy arrays, and results use the queries' array library.

    Examples
    --------
    >>> index = Index([[0, 0], [3, 4], [6, 8]])
    >>> index.query([[3, 0]], k=2)
    (array([[3., 4.]]), array([[0, 1]]))
    >>> index.add([[3, 1]])
    array([3])
    >>> index.remove([0])
    >>> index.query([[3, 0]], k=2)
    (array([[1., 4.]]), array([[3, 1]]))
    """

    __module__ = "nearkin"  # Pickles refer to the class by its public name.

    # An empty PyTorch or CuPy array, if `X` was one. Results for `Q=None` are converted like it.
    _template: Any = None

    def __init__(
        self,
        X: ArrayLike,
        metric: str = "euclidean",
        p: float = 2,
        *,
        threads: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._set_parameters(metric, p, threads, device)
        if self._is_tensor(X):
            from nearkin.gpu import tensors

            self._template, rows = tensors.convert_like(np.empty(0), X), tensors.as_tensor(X, "X")
            settings = self._kernel_metric, self._threads, self._device
            if engine := tensors.build_resident_engine(rows, *settings):
                empty_rows = tensors.to_numpy(rows[:0])
                self._version = _IndexVersion(engine, RowIdMap(len(rows)), len(rows), empty_rows)
                return
            X = tensors.to_numpy(rows)
        matrix = as_matrix(X, "X")
        if 0 in matrix.shape:
            axis_name = "rows" if len(matrix) == 0 else "columns"
            raise InputError(f"X has no {axis_name}: its shape is {matrix.shape}.")
        self._version = self._build_version(matrix, RowIdMap(len(matrix)), len(matrix))

    def _set_parameters(self, metric: str, p: float, threads: int | None, device: str) -> None:
        self._device, self._kernel_metric = validate_device(device), parse_metric(metric, p)
        self._metric, self._p, self.threads = metric, p, threads
        self._build = partial(build_engine, self._kernel_metric, self._device)

    def _build_version(self, matrix: AnyArray, ids: RowIdMap, next_id: int) -> _IndexVersion:
        rows = as_kernel_matrix(matrix, self._threads)
        empty_rows = np.empty((0, rows.shape[1]), rows.dtype)
        if len(rows):
            return _IndexVersion(self._build(rows, self._threads), ids, next_id, empty_rows)
        engine = SegmentedEngine.from_engine(None, self._kernel_metric, self._build, empty_rows)
        return _IndexVersion(engine, ids, next_id, empty_rows)

    @property
    def engine(self) -> Engine:
        """The engine over the current rows. Its row indices are positions in `ids`."""
        return self._version.engine

    @property
    def method(self) -> str:
        """The current search method, and the reason. Before any search, it is planned for many."""
        return self.engine.describe_method()

    @property
    def ids(self) -> Ints:
        """The ids of the rows, in ascending order."""
        return self._version.ids.list_ids()

    @property
    def metric(self) -> str:
        """The metric's name."""
        return self._metric

    @property
    def p(self) -> float:
        """The Minkowski exponent, as given."""
        return self._p

    @property
    def device(self) -> str:
        """The device on which the index searches."""
        return self._device

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        version = self._version
        return version.ids.size, version.empty_rows.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype in which the rows are stored."""
        return self._version.empty_rows.dtype

    @property
    def threads(self) -> int | None:
        """The maximum thread count, or None for all allowed cores. It may be changed."""
        return self._threads

    @threads.setter
    def threads(self, threads: int | None) -> None:
        self._threads = None if threads is None else as_count(threads, "threads")

    def query(
        self, Q: ArrayLike | None, k: int, *, mask: ArrayLike | None = None
    ) -> tuple[Floats, Ints]:
        """Return the distances and ids of the k rows nearest to each row of `Q`.

        Both have the shape (queries, k) and are ordered by (distance, id). If `Q` is None, each of
        the index's rows is a query, in the order of `ids`, and is excluded from its own results.
        `mask` has one boolean for each of `ids`: only the rows for which it is true are returned.
        """
        version, k = self._version, as_count(k, "k")
        engine, ids = version.engine, version.ids
        if Q is None and k >= ids.size > 0:
            raise InputError(
                f"k is {k}, but each of the {ids.size} rows has only {ids.size - 1} others. "
                "Lower k."
            )
        if k > ids.size:
            remedy = "Lower k." if ids.size else "Add some."
            raise InputError(f"k is {k}, but the index has only {ids.size} rows. {remedy}")
        row_mask = None if mask is None else self._validate_mask(mask, ids.size, k, Q is None)
        template = self._template if Q is None else Q
        if self._is_tensor(template):
            from nearkin.gpu import tensors

            tensor = None if Q is None else tensors.as_tensor(Q, "Q", self.shape[1])
            return tensors.query_nearest(engine, ids, tensor, k, self._threads, row_mask, template)
        queries = None if Q is None else self._validate_rows(Q, "Q")
        if row_mask is None or self._device != "cpu":  # A GPU applies the mask within its scan.
            distances, indices = engine.find_nearest(queries, k, self._threads, None, row_mask)
        else:
            distances, indices = find_nearest_masked(
                engine,
                self._build,
                queries,
                k,
                self._threads,
                row_mask,
                int(np.count_nonzero(row_mask)),
            )
        return distances, ids.indices_to_ids(indices)

    def _validate_mask(
        self, mask: ArrayLike, row_count: int, k: int, exclude_self: bool
    ) -> AnyArray:
        row_mask = as_row_mask(self._to_host(mask), "mask", row_count)
        allowed_count = int(np.count_nonzero(row_mask))
        if k + exclude_self > allowed_count:
            reason = ", and none of them is its own neighbour" if exclude_self else ""
            raise InputError(
                f"k is {k}, but mask allows only {allowed_count} rows{reason}. "
                "Lower k, or allow more rows."
            )
        return row_mask

    def query_radius(
        self, Q: ArrayLike | None, r: ArrayLike, *, mask: ArrayLike | None = None
    ) -> tuple[AnyArray, AnyArray]:
        """Return the distances and ids of the rows at most `r` from each row of `Q`.

        Both hold one array per query, ordered as in `query`, where `Q` and `mask` mean the same.
        `r` is one number, or one per query.
        """
        version = self._version
        queries = None if Q is None else self._validate_rows(Q, "Q")
        query_count = version.ids.size if queries is None else len(queries)
        radii = as_radii(self._to_host(r), "r", query_count, get_min_distance(self._metric))
        row_mask = (
            None if mask is None else as_row_mask(self._to_host(mask), "mask", version.ids.size)
        )
        distances, indices = version.engine.find_in_radius(queries, radii, self._threads, row_mask)
        ids = version.ids.ragged_indices_to_ids(indices)
        template = self._template if Q is None else Q
        if self._is_tensor(template):
            from nearkin.gpu.tensors import convert_like

            return convert_like(distances, template), convert_like(ids, template)
        return distances, ids

    def add(self, rows: ArrayLike) -> Ints:
        """Add a copy of `rows`, and return their ids. An id is never reused."""
        with get_write_lock(self):
            old = self._version
            self._version = self._append_rows(old, rows, "rows")
            return np.arange(old.next_id, self._version.next_id)

    def remove(self, ids: ArrayLike) -> None:
        """Remove the rows with these ids. The other rows keep theirs."""
        row_ids = parse_row_ids(self._to_host(ids), "ids")
        with get_write_lock(self):
            old = self._version
            indices, unknown_ids = old.ids.find_indices(row_ids)
            check_ids_known(unknown_ids, old.next_id, "id", "removed")
            if len(indices):
                engine = self._as_segmented(old).remove_rows(indices, self._threads)
                self._version = old._replace(engine=engine, ids=old.ids.remove_rows(indices))

    def _append_rows(self, old: _IndexVersion, rows: ArrayLike, name: str) -> _IndexVersion:
        matrix, empty_rows = self._validate_rows(rows, name), old.empty_rows
        if not len(matrix):
            return old
        if matrix.dtype != empty_rows.dtype:
            matrix = _cast_if_lossless(as_kernel_matrix(matrix, self._threads), empty_rows.dtype)
            empty_rows = np.concatenate([empty_rows, matrix[:0]])
        engine = self._as_segmented(old).append_rows(matrix, self._threads)
        next_id = old.next_id + len(matrix)
        ids = RowIdMap(next_id)
        if old.ids.size < old.next_id:
            ids = old.ids.append_ids(np.arange(old.next_id, next_id))
        return _IndexVersion(engine, ids, next_id, empty_rows)

    def _as_segmented(self, version: _IndexVersion) -> SegmentedEngine:
        if type(version.engine) is SegmentedEngine:
            return version.engine
        return SegmentedEngine.from_engine(
            version.engine, self._kernel_metric, self._build, version.empty_rows
        )

    def _copy_with_rows(self, rows: AnyArray) -> Self:
        """Return a copy with `rows` added, for `IndexSearcher`."""
        index = self.__copy__()
        index._version = self._append_rows(self._version, rows, "X")
        return index

    def _copy_without_rows(self, indices: Ints) -> Self:
        """Return a copy without the rows at `indices`, for `IndexSearcher`. Ids are renumbered."""
        index, old = self.__copy__(), self._version
        engine = self._as_segmented(old).remove_rows(indices, self._threads)
        row_count = old.ids.size - len(indices)
        index._version = _IndexVersion(engine, RowIdMap(row_count), row_count, old.empty_rows)
        return index

    def _is_tensor(self, values: Any) -> bool:
        """Return whether `values` needs `gpu.tensors`, which imports PyTorch and Triton."""
        return self._device != "cpu" and get_array_library(values) is not None

    def _to_host(self, values: Any) -> Any:
        if not self._is_tensor(values):
            return values
        from nearkin.gpu.tensors import to_numpy

        return to_numpy(values)

    def _validate_rows(self, values: ArrayLike, name: str) -> AnyArray:
        matrix = as_matrix(values if type(values) is np.ndarray else self._to_host(values), name)
        expected = self._version.empty_rows.shape[1]
        if matrix.shape[1] != expected:
            raise InputError(f"{name} has {matrix.shape[1]} columns, but the index has {expected}.")
        check_finite_array(matrix, name)
        return matrix

    def save(self, path: StrPath) -> None:
        """Write the index to one file, which `nearkin.load` opens."""
        model_file.write_model(path, INDEX_KIND, serialize_index(self))

    def get_state(self) -> IndexState:
        """Return a consistent copy of the rows and their ids."""
        engine, ids, next_id, _ = self._version
        return IndexState(engine.get_rows()[np.arange(ids.size)], ids.list_ids(), next_id)

    @classmethod
    def from_state(
        cls,
        state: IndexState,
        metric: str,
        p: float,
        *,
        threads: int | None = None,
        device: str = "cpu",
    ) -> Self:
        """Build the index whose `get_state` returned `state`. The ids are trusted."""
        index = cls.__new__(cls)
        index._set_parameters(metric, p, threads, device)
        rows, ids, next_id = state
        index._version = index._build_version(np.asarray(rows), RowIdMap.from_ids(ids), next_id)
        return index

    def to(self, device: str) -> Self:
        """Return an index of the same rows and ids on `device`. This one is unchanged."""
        if validate_device(device) == self._device:
            return self.__copy__()
        settings = self._metric, self._p
        return self.from_state(self.get_state(), *settings, threads=self._threads, device=device)

    def __len__(self) -> int:
        return self._version.ids.size

    def __repr__(self) -> str:
        row_count, column_count = self.shape
        exponent = f", p={self._p}" if self._metric == "minkowski" else ""
        return f"<Index of {row_count} x {column_count} {self.dtype}, {self._metric}{exponent}>"

    def __copy__(self) -> Self:
        index = object.__new__(type(self))
        index.__dict__ = self.__dict__.copy()
        return index

    def __getstate__(self) -> dict[str, Any]:
        # The codes suit only this CPU, and rebuilding them is faster than reading them.
        state = serialize_state(INDEX_KIND, serialize_index(self))
        attributes = {
            name: value for name, value in vars(self).items() if name not in _INTERNAL_ATTRIBUTES
        }
        return attributes | {STATE_KEY: state | {"device": self._device}}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        attributes = dict(pickled)
        state = attributes.pop(STATE_KEY, None)
        reader = deserialize_state(state)
        assert reader is not None
        index = deserialize_index(reader, get_device_or_cpu(state["device"]))
        vars(self).update(vars(index) | attributes)


def _cast_if_lossless(rows: AnyArray, dtype: np.dtype[Any]) -> AnyArray:
    """Cast `rows` to `dtype` if no value changes, so that the index need not promote its dtype."""
    with np.errstate(all="ignore"):
        cast_rows = rows.astype(dtype)
    return cast_rows if (cast_rows == rows).all() else rows


def serialize_index(index: Index) -> dict[str, Any]:
    """Return the model file fields of `index`."""
    rows, ids, next_id = index.get_state()
    settings = {"metric": index.metric, "p": index.p, "threads": index.threads}
    return {"rows": rows, **serialize_row_ids(ids, next_id), **settings}


def deserialize_index(reader: FieldReader, device: str = "cpu") -> Index:
    """Validate the fields, and build the index."""
    rows = reader.read_array_view("rows", NUMERIC_DTYPES, (None, None))
    reader.check_field(rows.shape[1], "rows", "has no columns")
    state = IndexState(rows, *deserialize_row_ids(reader, len(rows)))
    metric, p, threads = map(reader.read_value, ("metric", "p", "threads"))
    return Index.from_state(state, metric, p, threads=threads, device=device)


def serialize_row_ids(row_ids: Ints, next_id: int) -> dict[str, Any]:
    """Return the fields for `row_ids`, which are implicit until a row has been removed."""
    explicit_ids = None if len(row_ids) == next_id else row_ids
    return {"row_numbers": explicit_ids, "next_row_number": int(next_id)}


def deserialize_row_ids(reader: FieldReader, row_count: int) -> tuple[Ints, int]:
    """Read the ids of `row_count` rows, and the id of the next row."""
    next_id = reader.read_int("next_row_number", row_count, 2**62)
    if reader.has_value("row_numbers"):
        return reader.read_row_ids("row_numbers", row_count, next_id), next_id
    reader.check_field(next_id == row_count, "next_row_number")
    return np.arange(row_count), next_id
