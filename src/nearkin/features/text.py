"""The built-in text features: hashed word and character n-grams, for any script.

All texts of a chunk are processed as one array of code points, so no Python object is created per
n-gram. Hashing needs no vocabulary. The block encoder selects and weights the n-grams.
"""

import sys
import unicodedata
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.features.extractor import Extractor
from nearkin.parallel import ParallelJob
from nearkin.storage.field_reader import FieldReader
from nearkin.tables.extraction import Cell, Extraction
from nearkin.tables.scripts import UNSPACED_CHARACTER

# A feature index is a hash. It is below `CHARACTER_OFFSET` for words, and not below for characters.
HASH_BITS = 29
CHARACTER_OFFSET, FEATURE_COUNT = 1 << HASH_BITS, 2 << HASH_BITS
# The rest of a longer text is not read, which bounds the memory of one row.
MAX_TEXT_LENGTH = 100_000
_CHARACTER_NGRAM_LENGTHS = (3, 4)
# Code points per chunk. Its arrays fit the CPU's cache.
_CHUNK_LENGTH = 1 << 16
_SECONDS_PER_CHARACTER = 1e-7
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

# A letter continues a word. A symbol, or a character of a script without spaces, is a word itself.
_UNKNOWN, _SEPARATOR, _LETTER, _SINGLE = range(4)
_character_classes = np.zeros(sys.maxunicode + 1, np.uint8)  # Filled on demand.


class TextExtractor(Extractor):
    """Gives 1 + log(count) for word unigrams and bigrams, and for character 3- and 4-grams."""

    type_name = "text"

    def extract(
        self, cells: Sequence[Cell], threads: int | None, with_previews: bool
    ) -> Extraction:
        from scipy.sparse import csr_array, vstack

        texts = [normalize_text(str(cell)[:MAX_TEXT_LENGTH]) for cell in cells]
        if not texts:
            return Extraction(csr_array((0, FEATURE_COUNT), dtype=np.float32), [], {})
        ends = np.cumsum([len(text) + 2 for text in texts])
        bounds = [0, *np.flatnonzero(np.diff(ends // _CHUNK_LENGTH)) + 1, len(texts)]
        chunks: list[Any] = [None] * (len(bounds) - 1)

        def extract_chunk(index: int) -> None:
            chunk = texts[bounds[index] : bounds[index + 1]]
            chunks[index] = csr_array(_count_ngrams(chunk), (len(chunk), FEATURE_COUNT))

        job = ParallelJob(ends[-1] * _SECONDS_PER_CHARACTER, threads)
        job.run(extract_chunk, range(len(chunks)))
        return Extraction(vstack(chunks, "csr") if chunks[1:] else chunks[0], [], {})

    def serialize(self) -> dict[str, Any]:
        return {}

    @classmethod
    def deserialize(cls, reader: FieldReader) -> Self:
        return cls()


def normalize_text(text: str) -> str:
    """Fold case and compatibility characters, and reduce each run of whitespace to one space."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def find_word_spans(text: str) -> list[tuple[int, int]]:
    """Return the start and the end of each word in the part of `text` that is read."""
    encoded = f" {text[:MAX_TEXT_LENGTH]} ".encode("utf-32-le", "surrogatepass")
    classes = _classify_characters(np.frombuffer(encoded, "<u4"))
    is_word, is_letter = classes[1:-1] != _SEPARATOR, classes == _LETTER
    starts = np.flatnonzero(is_word & ~(is_letter[1:-1] & is_letter[:-2]))
    ends = np.flatnonzero(is_word & ~(is_letter[1:-1] & is_letter[2:])) + 1
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


def _classify_character(character: str) -> int:
    category = unicodedata.category(character)
    if category[0] in "LMN":
        return _SINGLE if UNSPACED_CHARACTER.match(character) else _LETTER
    return _SINGLE if category in ("So", "Sc") else _SEPARATOR  # Emoji and currency signs.


def _classify_characters(code_points: AnyArray) -> AnyArray:
    classes = _character_classes[code_points]
    if len(unknown := np.unique(code_points[classes == _UNKNOWN])):
        _character_classes[unknown] = [_classify_character(chr(code)) for code in unknown]
        classes = _character_classes[code_points]
    return classes


def _mix_bits(values: AnyArray) -> AnyArray:
    """Hash 64-bit integers, so that the high bits depend on all input bits."""
    values = values * _MULTIPLIER
    return (values ^ values >> 32) * _MULTIPLIER


def _hash_words(code_points: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return the offset and the hash of each word. The first code point must be a separator."""
    classes = _classify_characters(code_points)
    offsets = np.flatnonzero(classes != _SEPARATOR)
    is_start = (classes[offsets] == _SINGLE) | (classes[offsets - 1] != _LETTER)
    starts = np.flatnonzero(is_start)
    offsets_in_word = (np.arange(len(offsets)) - starts[is_start.cumsum() - 1]).astype(np.uint64)
    hashes = _mix_bits(code_points[offsets] | offsets_in_word << 21)
    return offsets[starts], _mix_bits(np.add.reduceat(hashes, starts))


def _count_ngrams(texts: list[str]) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Return the `data`, `indices` and `indptr` of the features of normalized `texts`."""
    encoded = f" {'  '.join(texts)} ".encode("utf-32-le", "surrogatepass")
    code_points = np.frombuffer(encoded, "<u4").astype(np.uint64)
    # A key holds the row index in its high half, and the feature index in its low half.
    row_keys = np.arange(len(texts) + 1, dtype=np.uint64) << 32
    character_rows = row_keys[:-1].repeat([len(text) + 2 for text in texts])
    shift = 64 - HASH_BITS
    offsets, words = _hash_words(code_points)
    rows, bigrams = character_rows[offsets], _mix_bits(words[:-1] * _MULTIPLIER + words[1:])
    parts = [rows | words >> shift, (rows[1:] | bigrams >> shift)[rows[1:] == rows[:-1]]]
    hashes = code_points * _MULTIPLIER
    is_valid = np.ones(len(code_points), bool)
    for length in range(2, max(_CHARACTER_NGRAM_LENGTHS) + 1):
        hashes = _mix_bits(hashes[:-1] + code_points[length - 1 :])
        rows = character_rows[length - 1 :]
        is_valid = is_valid[:-1] & (rows == character_rows[: len(rows)])
        if length in _CHARACTER_NGRAM_LENGTHS:
            parts.append((rows | hashes >> shift | CHARACTER_OFFSET)[is_valid])
    keys = np.sort(np.concatenate(parts))
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
    keys, counts = keys[starts], np.diff(starts, append=len(keys))
    indptr = np.searchsorted(keys, row_keys).astype(np.int32)
    return 1 + np.log(counts, dtype=np.float32), keys.astype(np.int32), indptr
