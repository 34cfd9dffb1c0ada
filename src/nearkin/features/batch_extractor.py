"""The base class of the extractors that process cells in parallel batches."""

import contextvars
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import ClassVar

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.features.decoding.sources import (
    Source,
    UnreadableCellError,
    open_source,
)
from nearkin.features.extractor import Extractor
from nearkin.features.progress import ProgressCounter
from nearkin.parallel import ParallelJob, limit_blas_threads
from nearkin.tables.extraction import Cell, Extraction

# Cells whose headers determine an extractor's parameters.
_SAMPLE_SIZE = 64


class BatchExtractor(Extractor):
    """A thread holds one open file and one batch of reduced cells at a time.

    Equal content gives bit-identical features in any batch, which is how duplicates are found.
    """

    batch_size: ClassVar[int] = 1
    seconds_per_cell: ClassVar[float]  # A low estimate, which decides whether threads are used.

    @property
    @abstractmethod
    def feature_count(self) -> int: ...

    @abstractmethod
    def reduce_source(self, source: Source, with_preview: bool) -> tuple[AnyArray, bytes]:
        """Return an array of bounded size, and the preview if requested."""

    def compute_features(self, reduced_cells: list[AnyArray]) -> AnyArray:
        """Return a row for each result of `reduce_source`. By default those are the rows."""
        return np.stack(reduced_cells)

    def extract(
        self, cells: Sequence[Cell], threads: int | None, with_previews: bool
    ) -> Extraction:
        features = np.zeros((len(cells), self.feature_count), np.float32)
        previews = [b""] * len(cells) if with_previews else []
        errors = {}

        def extract_batch(indices: range) -> None:
            reduced_cells = {}
            for index in indices:
                try:
                    with open_source(cells[index]) as source:
                        reduced_cells[index], preview = self.reduce_source(source, with_previews)
                        if with_previews:
                            previews[index] = preview
                except UnreadableCellError as error:
                    errors[index] = str(error)
            if reduced_cells:
                features[list(reduced_cells)] = self.compute_features(list(reduced_cells.values()))

        run_batches(extract_batch, len(cells), self.batch_size, self.seconds_per_cell, threads)
        return Extraction(features, previews, dict(sorted(errors.items())))


def run_batches(
    work: Callable[[range], None],
    cell_count: int,
    batch_size: int,
    seconds_per_cell: float,
    threads: int | None,
) -> None:
    """Call `work` in parallel on ranges that cover the cells, and report the progress."""
    progress = ProgressCounter(cell_count)
    job = ParallelJob(cell_count * seconds_per_cell, threads)
    batch_size = max(1, min(batch_size, cell_count // job.threads))
    indices = range(cell_count)

    def run_batch(start: int) -> None:
        batch = indices[start : start + batch_size]
        context.copy().run(work, batch)
        progress.add_cells(len(batch))

    with limit_blas_threads(), _ignore_pillow_warnings():
        context = contextvars.copy_context()
        job.run(run_batch, indices[::batch_size])


def inspect_sample[Result](
    cells: Sequence[Cell], inspect_source: Callable[[Source], Result], rng: np.random.Generator
) -> list[Result]:
    """Return the results of `inspect_source` for a random sample of the readable cells."""
    results: list[Result] = []
    with _ignore_pillow_warnings():
        for index in rng.permutation(len(cells)):
            with suppress(UnreadableCellError), open_source(cells[index]) as source:
                results.append(inspect_source(source))
            if len(results) == _SAMPLE_SIZE:
                break
    return results


@contextmanager
def _ignore_pillow_warnings() -> Iterator[None]:
    """They name no file, and concern corrupt metadata or a size within `MAX_PIXELS`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


def concatenate_blocks(*weighted_blocks: tuple[float, AnyArray]) -> AnyArray:
    """Flatten, weight and concatenate the feature blocks of one cell."""
    return np.concatenate([weight * np.ravel(block) for weight, block in weighted_blocks])
