"""Row ids, by which users refer to rows. They are stable under additions and removals."""

import os
import threading
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nearkin.array_types import AnyArray, Ints
from nearkin.engines.append_only_array import AppendOnlyArray
from nearkin.errors import InputError
from nearkin.masked_arrays import check_not_masked

_LOCKS: WeakKeyDictionary[Any, threading.Lock] = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    # The thread that held a lock does not exist in the child, and has changed nothing there.
    os.register_at_fork(after_in_child=_LOCKS.clear)


def get_write_lock(owner: object) -> threading.Lock:
    """Return the lock that serializes updates of `owner`. Copies and pickles get their own."""
    return _LOCKS.get(owner) or _LOCKS.setdefault(owner, threading.Lock())


class RowIdMap(NamedTuple):
    """The ascending ids of `size` rows. An engine refers to them by index, from 0 on."""

    size: int
    # None while each row's id equals its index.
    explicit_ids: AppendOnlyArray | None = None

    @classmethod
    def from_ids(cls, ids: Ints) -> RowIdMap:
        """Create a map from ascending `ids`."""
        is_identity = not len(ids) or ids[-1] == len(ids) - 1
        return cls(len(ids), None if is_identity else AppendOnlyArray(np.array(ids, np.int64)))

    def list_ids(self) -> Ints:
        """Return the ids, in a new array."""
        return np.arange(self.size) if self.explicit_ids is None else self.explicit_ids.array.copy()

    def indices_to_ids(self, indices: Ints) -> Ints:
        """Return the ids of the rows at `indices`."""
        return indices if self.explicit_ids is None else self.explicit_ids.array[indices]

    def ragged_indices_to_ids(self, lists: AnyArray) -> AnyArray:
        """Apply `indices_to_ids`, in place, to an object array of arrays."""
        if self.explicit_ids is not None:
            for i, indices in enumerate(lists):
                lists[i] = self.explicit_ids.array[indices]
        return lists

    def find_indices(self, ids: Ints) -> tuple[Ints, Ints]:
        """Return the indices of the ascending `ids` that are present, and the unknown ids."""
        if self.explicit_ids is None:
            known = (ids >= 0) & (ids < self.size)
            return ids[known], ids[~known]
        indices = self.explicit_ids.array.searchsorted(ids)
        known = self.explicit_ids.array.searchsorted(ids, "right") > indices
        return indices[known], ids[~known]

    def append_ids(self, ids: Ints) -> RowIdMap:
        """Append ascending `ids`, all greater than the last."""
        size = self.size + len(ids)
        if self.explicit_ids is None and (not len(ids) or ids[-1] == size - 1):
            return RowIdMap(size)
        old_ids = self.explicit_ids or AppendOnlyArray(self.list_ids())
        return RowIdMap(size, old_ids.append_rows(ids))

    def remove_rows(self, indices: Ints) -> RowIdMap:
        """Remove the rows at `indices`."""
        if not len(indices):
            return self
        ids = self.explicit_ids or AppendOnlyArray(self.list_ids())
        return RowIdMap(self.size - len(indices), ids.remove_rows(indices))


def parse_row_ids(values: Any, name: str) -> Ints:
    """Parse one row id or several, and return the unique ids in ascending order."""
    check_not_masked(values, name)
    try:
        ids = np.asarray(list(values) if isinstance(values, set | frozenset) else values)
    except ValueError as error:
        raise InputError(f"{name} must be a list of integers: {error}") from None
    if ids.size and ids.dtype.kind not in "iu":
        hint = " For a mask, pass the row numbers that it selects." if ids.dtype == bool else ""
        raise InputError(f"{name} must hold integers, not {ids.dtype}.{hint}")
    ids = ids.astype(np.int64).ravel()
    return ids if len(ids) < 2 else np.unique(ids)


def check_ids_known(unknown: Ints, next_id: int, noun: str, verb: str) -> None:
    """Raise `InputError` if `unknown`, the ids that no row has, is not empty."""
    if len(unknown):
        row_id, suffix = unknown[0], f" (and {len(unknown) - 1} more)" if len(unknown) > 1 else ""
        cause = f"it was {verb} before"
        if not 0 <= row_id < next_id:
            cause = f"they run from 0 to {next_id - 1}"
        raise InputError(f"There is no {noun} {row_id}{suffix}: {cause}. Nothing was {verb}.")
