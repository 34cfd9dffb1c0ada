"""Detects that rows just added to a model are a copy of rows that it already held.

Rows are compared by a hash of their parsed features and target, so the file's format and row order
do not matter. A table with few distinct rows repeats them by chance, so each test bounds the
probability that new rows from the same distribution would match as well as these do.
"""

import math
from collections import Counter

import numpy as np

from nearkin.array_types import AnyArray, Ints
from nearkin.auto.model import AutoModel
from nearkin.auto.training_data import get_id_position
from nearkin.cleaning.duplicate_records import find_first_equal_rows
from nearkin.cli.row_selection import get_id_column

# The key in `AutoModel.metadata` of the first row id of each added table.
BATCH_STARTS_KEY = "batch_starts"

# The highest accepted probability of reporting new rows as a copy.
_SIGNIFICANCE_LEVEL = 0.01
# An overlap below this fraction of the smaller table is a few repeated records, not a copy.
_MIN_OVERLAP_FRACTION = 0.1
# An earlier batch is still recognized while this fraction of its rows is retained.
_MIN_RETAINED_FRACTION = 0.9
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def count_copied_rows(model: AutoModel, old_row_count: int) -> int:
    """Count the rows from index `old_row_count` on that copy earlier ones; 0 if not significant."""
    if len(model.dataset) == old_row_count:
        return 0
    # Equal rows get equal codes, numbered from 0.
    codes = np.unique(_hash_rows(model), return_inverse=True)[1]
    old_codes, new_codes = np.split(codes, [old_row_count])
    # A new path, unlike a new id, may name a copy.
    has_ids = get_id_position(model.schema, model.dataset.table) is not None
    if has_ids and (ids := get_id_column(model, np.arange(len(codes)))):
        old_ids, new_ids = ids.values[:old_row_count], ids.values[old_row_count:]
        if match_count := _count_id_matches(old_ids, old_codes, new_ids, new_codes):
            return match_count
        # A new id marks a new record. A reused one may be a row counter, which reordering changes.
        known_ids = {"", *old_ids}
        has_new_id = np.array([value not in known_ids for value in new_ids])
        new_codes[has_new_id] = codes.max() + 1
    old_counts = np.bincount(old_codes, minlength=len(codes) + 1)
    new_counts = np.bincount(new_codes, minlength=len(codes) + 1)
    batches = np.split(old_codes, _get_batch_boundaries(model, old_row_count))
    is_repeat = _is_repeated_batch(batches, old_counts, new_counts)
    if is_repeat or _has_significant_overlap(old_counts, new_counts):
        return int(np.minimum(old_counts, new_counts).sum())
    return 0


def _hash_rows(model: AutoModel) -> AnyArray:
    table = model.parse_features(model.dataset.table.to_source()).table
    hashes = np.zeros(len(table), np.uint64)
    block_codes = [find_first_equal_rows(block.to_matrix()) for block in table.blocks]
    # Single precision hides the rounding of a file format. Adding 0 turns -0.0 into 0.0.
    with np.errstate(over="ignore"):
        for column in (*table.numbers.T, *table.codes.T, *block_codes, model.dataset.targets):
            values = np.nan_to_num(column.astype(np.float32) + 0, nan=np.inf)
            hashes = (hashes ^ values.view(np.uint32)) * _HASH_MULTIPLIER
            hashes ^= hashes >> 32
    return hashes


def _count_id_matches(
    old_ids: list[str], old_codes: Ints, new_ids: list[str], new_codes: Ints
) -> int:
    """Count the new rows that equal an earlier row with the same id; 0 if not significant."""
    id_counts = Counter(filter(None, old_ids))
    reused_counts = [id_counts[value] for value in new_ids if value in id_counts]
    old_rows = set(zip(old_ids, old_codes.tolist(), strict=True))
    new_rows = zip(new_ids, new_codes.tolist(), strict=True)
    match_count = sum(row in old_rows for row in new_rows if row[0])
    if match_count < _MIN_OVERLAP_FRACTION * min(len(old_ids), len(new_ids)):
        return 0
    # The probability that two rows are equal, times the mean count of earlier rows per reused id.
    expected_rate = ((np.bincount(old_codes) / len(old_codes)) ** 2).sum() * np.mean(reused_counts)
    return match_count if _is_significant(match_count, len(reused_counts), expected_rate) else 0


def _get_batch_boundaries(model: AutoModel, old_row_count: int) -> Ints:
    """Return the indices at which the earlier added tables start."""
    starts = np.searchsorted(model.dataset.row_ids, model.metadata.get(BATCH_STARTS_KEY, []))
    if not len(starts):  # Updates from Python and from format version 1 record only their total.
        starts = np.array([len(model.dataset) - model.added_count])
    return np.unique(starts[(starts > 0) & (starts < old_row_count)])


def _is_repeated_batch(batches: list[Ints], old_counts: Ints, new_counts: Ints) -> bool:
    """Test whether the new rows are, as a multiset, one of the earlier tables."""
    new_row_count = new_counts.sum()
    min_row_count = _MIN_RETAINED_FRACTION * new_row_count
    candidates = [batch for batch in batches if min_row_count <= len(batch) <= new_row_count]
    # Good-Turing: a row that occurs once is rarer than its count suggests, unless many occur twice.
    single_count, pair_count = (np.count_nonzero(old_counts == count) for count in (1, 2))
    adjusted_count = min(1.0, (2 * int(pair_count) + 1) / max(int(single_count), 1))
    frequencies = np.where(old_counts == 1, adjusted_count, old_counts) / old_counts.sum()
    for batch in candidates:
        codes, counts = np.unique(batch, return_counts=True)
        if (counts <= new_counts[codes]).all():
            # The multinomial probability of the batch, with a Bonferroni correction.
            log_probability = (
                math.lgamma(len(batch) + 1)
                - sum(math.lgamma(count + 1) for count in counts[counts > 1].tolist())
                + (counts * np.log(frequencies[codes])).sum()
            )
            if log_probability < math.log(_SIGNIFICANCE_LEVEL / len(candidates)):
                return True
    return False


def _has_significant_overlap(old_counts: Ints, new_counts: Ints) -> bool:
    """Test whether the new rows match more of the unique earlier rows than chance explains."""
    old_row_count, new_row_count = old_counts.sum(), new_counts.sum()
    match_count = np.count_nonzero(new_counts[old_counts == 1])
    # Good-Turing: a new row equals one that occurs once with probability 2 * pairs / rows. The
    # number of pairs is raised by three standard deviations.
    pair_count = np.count_nonzero(old_counts == 2)
    expected_rate = 2 * (pair_count + 3 * math.sqrt(pair_count) + 1) / old_row_count
    if match_count < _MIN_OVERLAP_FRACTION * min(old_row_count, new_row_count):
        return False
    return _is_significant(int(match_count), int(new_row_count), expected_rate)


def _is_significant(match_count: int, trial_count: int, expected_rate: float) -> bool:
    """Apply Chernoff's bound on the binomial tail, exp(-trials * KL(rate, expected_rate))."""
    rate = match_count / trial_count
    if rate <= expected_rate:
        return False
    divergence = rate * math.log(rate / expected_rate)
    if rate < 1:
        divergence += (1 - rate) * math.log((1 - rate) / (1 - expected_rate))
    return bool(trial_count * divergence > -math.log(_SIGNIFICANCE_LEVEL))
