"""Shows a progress bar in a terminal, and a message when Numba has to compile."""

import contextlib
import gc
import sys
import threading
from collections.abc import Callable, Iterator

from numba.core import event

from nearkin.cli.console import create_console, print_message
from nearkin.features.progress import report_extraction_progress
from nearkin.formatting import escape_control_characters

# Shorter work shows no bar, and avoids the import of `rich.progress`.
_PROGRESS_DELAY_SECONDS = 0.7


class _CompileListener(event.Listener):
    """Numba sends this event only for code that is not in its cache."""

    has_printed = False

    def on_start(self, _: event.Event) -> None:
        if not _CompileListener.has_printed:
            _CompileListener.has_printed = True
            print_message("Compiling the search for this computer. Later runs will skip this step.")

    def on_end(self, _: event.Event) -> None:
        pass


@contextlib.contextmanager
def show_progress(
    activity: str, *, show_bar: bool = True, total_count: int | None = None
) -> Iterator[Callable[[int, float | None], None]]:
    """Yield a callback that takes the processed row count, and the completed fraction or None.

    The extraction of media features advances the bar too. `total_count` is that of the rows.
    """
    bar = _ProgressBar(activity, total_count)
    timer = threading.Timer(_PROGRESS_DELAY_SECONDS, bar.start)
    if show_bar and sys.stderr.isatty():
        timer.start()
    try:
        with (
            event.install_listener("numba:compile", _CompileListener()),
            report_extraction_progress(bar.set_extracted_count),
        ):
            yield bar.set_progress
    finally:
        timer.cancel()
        if timer.is_alive():
            timer.join()
        bar.exit_stack.close()


class _ProgressBar:
    def __init__(self, activity: str, total_count: int | None) -> None:
        self.exit_stack = contextlib.ExitStack()
        self._total_count = total_count
        self._extracted: tuple[int, int] = (0, 0)  # The done and the total count of one batch.
        self._activity = escape_control_characters(activity)
        self._progress: tuple[int, float | None] = (0, None)
        self._refresh: Callable[[], None] = lambda: None

    def set_progress(self, row_count: int, fraction: float | None) -> None:
        gc.collect(1)  # Automatic collections are deferred, and a cycle may hold a whole batch.
        self._progress, self._extracted = (row_count, fraction), (0, 0)
        self._refresh()

    def set_extracted_count(self, done_count: int, total_count: int) -> None:
        self._extracted = done_count, total_count
        self._refresh()

    def describe_progress(self) -> tuple[str, float | None]:
        """Return the text and the completed fraction."""
        (row_count, fraction), (done_count, batch_size) = self._progress, self._extracted
        total_count = self._total_count or (None if row_count else batch_size)
        row_count += done_count
        if total_count and row_count < total_count:
            return f"{self._activity}: {row_count:,} of {total_count:,}", row_count / total_count
        if total_count or not row_count:  # Learning follows the extraction.
            return self._activity, None
        return f"{self._activity}: {row_count:,} rows", fraction

    def start(self) -> None:
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
        console = create_console(stderr=True)
        progress = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        task = progress.add_task(self._activity, total=None)

        def refresh() -> None:
            text, fraction = self.describe_progress()
            progress.update(task, description=text, completed=fraction, total=fraction and 1)

        refresh()
        self._refresh = refresh
        self.exit_stack.enter_context(progress)
