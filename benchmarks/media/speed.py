"""Times feature extraction beside the usual recipes, in CPU time on one thread."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.report import format_seconds, round_down
from nearkin.features.registry import create_extractor
from nearkin.features.text import TextExtractor

type Recipe = Callable[[Sequence[Any]], object]

HEADER = ["Input", "Count", "nearkin, each", "Linearity", "Recipe", "Recipe, each", "Times as fast"]
# Linearity compares the time per cell with that of a subset this many times smaller.
_SUBSET_STRIDE = 8
_WARM_UP_COUNT, _MAX_REPEAT_COUNT, _MIN_TOTAL_SECONDS = 8, 5, 1.5


def measure_seconds_per_cell(recipe: Recipe, cells: Sequence[Any]) -> float:
    """Return the shortest of a few runs, after one that loads and compiles the code."""
    recipe(cells[:_WARM_UP_COUNT])
    durations: list[float] = []
    while len(durations) < _MAX_REPEAT_COUNT and sum(durations) < _MIN_TOTAL_SECONDS:
        start = time.process_time()
        recipe(cells)
        durations.append(time.process_time() - start)
    return min(durations) / len(cells)


def compare_extraction(
    name: str, role: str, cells: Sequence[Any], recipes: Mapping[str, Recipe]
) -> list[list[str]]:
    """Return a table row for each of `recipes`, or one if there is none."""
    if role in ("image", "audio", "video"):
        cells = list(map(Path, cells))
    rng = np.random.default_rng(0)
    extractor = TextExtractor() if role == "text" else create_extractor(role, cells, None, rng)

    def extract_features(cells: Sequence[Any]) -> object:
        return extractor.extract(cells, 1, False)

    seconds = measure_seconds_per_cell(extract_features, cells)
    subset_seconds = measure_seconds_per_cell(extract_features, cells[::_SUBSET_STRIDE])
    row = [name, f"{len(cells):,}", format_seconds(seconds), f"{seconds / subset_seconds:.2f}"]
    return [
        [*row, title, format_seconds(peer_seconds), str(round_down(peer_seconds / seconds))]
        for title, recipe in recipes.items()
        for peer_seconds in [measure_seconds_per_cell(recipe, cells)]
    ] or [[*row, "", "", ""]]


def compute_mfccs(paths: Sequence[Path]) -> object:
    """Decode without resampling, and compute 13 MFCCs with librosa's default frames."""
    import librosa

    recordings = (librosa.load(path, sr=None) for path in paths)
    return [librosa.feature.mfcc(y=y, sr=rate, n_mfcc=13) for y, rate in recordings]


def compute_hogs(paths: Sequence[Path], side: int) -> object:
    """Decode to gray squares of `side` pixels, and compute HOG on a 7 x 7 grid."""
    from skimage.feature import hog

    def compute_hog(path: Path) -> object:
        with Image.open(path) as image:
            pixels = np.asarray(image.convert("L").resize((side, side)))
        return hog(pixels, pixels_per_cell=(side // 7, side // 7), cells_per_block=(2, 2))

    return list(map(compute_hog, paths))
