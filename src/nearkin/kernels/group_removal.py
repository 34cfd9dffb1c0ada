"""Renumbers the members of an engine's duplicate groups after rows are removed."""

from nearkin.array_types import Ints
from nearkin.kernels.jit import kernel


@kernel
def remove_members(
    starts: Ints,
    members: Ints,
    removed: Ints,
    first: int,
    index_map: Ints,
    new_starts: Ints,
    out: Ints,
) -> None:
    """Write to `out` the members that are not in the ascending `removed`, renumbered from `first`.

    `starts` is as in `DuplicateGroups`; `new_starts` is filled even if `starts` is empty.
    `index_map` is a workspace of one element per member, and `out` has one element of padding.
    """
    row = 0
    for removed_count in range(len(removed) + 1):
        stop = removed[removed_count] if removed_count < len(removed) else len(index_map)
        for old_index in range(row, stop):
            index_map[old_index] = first + old_index - removed_count
        if stop < len(index_map):
            index_map[stop] = -1
        row = stop + 1
    count = position = new_starts[0] = 0
    for group in range(1, len(new_starts)):
        stop = starts[group] if len(starts) else group
        while position < stop:
            out[count] = new_index = index_map[members[position]]
            count, position = count + (new_index >= 0), position + 1
        new_starts[group] = count
