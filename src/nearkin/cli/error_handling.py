"""Converts exceptions and signals to one message and an exit status.

The status is 0 for success or a closed pipe, 1 for a failure, and 2 for a usage error.
"""

import atexit
import contextlib
import errno
import gc
import io
import os
import signal
import stat
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import click

from nearkin.cli.console import print_message
from nearkin.errors import InputError, LeakWarning, OutlierWarning
from nearkin.formatting import escape_control_characters
from nearkin.parameter_names import use_option_names

# Library parameters whose option name is not the hyphenated parameter name.
_IRREGULAR_OPTION_NAMES = {
    "k": "-k",
    "roles": "--role",
    "costs": "--cost",
    "encoders": "--encoder",
    "before": "--forget-before",
    "column": "--date-column",
    "missing_values": "--missing-value",
}

# Allocations between two garbage collections. Importing Numba makes several times as many.
_GC_THRESHOLD = 100_000


class ErrorHandlingGroup(click.Group):
    """A group that lists its commands in workflow order, and handles their errors."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Pass arguments on unchanged. On Windows, click would expand `out[1].csv` as a glob."""
        kwargs["windows_expand_args"] = False
        return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> None:
        for name in ("stdin", "stdout", "stderr"):
            if getattr(sys, name) is None:  # The caller closed it.
                setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with (
                _handle_signals(),
                _redirect_warnings(),
                _defer_garbage_collection(),
                use_option_names(_IRREGULAR_OPTION_NAMES),
            ):
                super().invoke(ctx)
                sys.stdout.flush()
        except BrokenPipeError:
            _discard_stdout()
        except KeyboardInterrupt:
            raise click.ClickException("Interrupted. No file is left half written.") from None
        except click.ClickException as error:
            if not isinstance(error, click.exceptions.NoArgsIsHelpError):
                vars(error)["message"] = escape_control_characters(error.message)
            raise
        except InputError as error:
            message = "\n".join(map(escape_control_characters, error.args))
            raise click.ClickException(message) from None
        except MemoryError:
            raise click.ClickException(
                "There is not enough memory. Close other programs, or use fewer rows or columns."
            ) from None
        except OSError as error:
            is_closed_pipe = _is_closed_windows_pipe(error)
            _discard_stdout()
            if not is_closed_pipe:
                raise click.ClickException(_format_os_error(error)) from None


def _is_closed_windows_pipe(error: OSError) -> bool:
    """Windows reports a write to a closed pipe as EINVAL without a file name, not as EPIPE."""
    if sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None:
        with contextlib.suppress(OSError):
            return stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    return False


def _format_os_error(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "The disk is full. Free some space, or write elsewhere. Older files are unchanged."
    prefix = f"{error.filename}: " if error.filename else ""
    return escape_control_characters(f"{prefix}{error.strerror or error}.")


def _discard_stdout() -> None:
    """Discard output that cannot be flushed, or Python would report the failure at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextlib.contextmanager
def _handle_signals() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on SIGINT and SIGTERM, even if a library converts the exception."""
    received_signals = []

    def raise_interrupt(signal_number: int, _: Any) -> None:
        received_signals.append(signal_number)
        raise KeyboardInterrupt

    with contextlib.ExitStack() as stack:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            is_enabled = signal.getsignal(signal_number) not in (signal.SIG_IGN, None)
            if is_enabled and threading.current_thread() is threading.main_thread():
                stack.callback(
                    signal.signal, signal_number, signal.signal(signal_number, raise_interrupt)
                )
        try:
            yield
        except Exception as error:
            if received_signals:
                raise KeyboardInterrupt from error
            raise


@contextlib.contextmanager
def _redirect_warnings() -> Iterator[None]:
    def print_note(message: Warning | str, *_: Any, **__: Any) -> None:
        print_message(f"Note: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LeakWarning)  # The summary names those columns.
        warnings.simplefilter("ignore", OutlierWarning)  # Its row ids are 0-based.
        warnings.showwarning = print_note
        yield


@contextlib.contextmanager
def _defer_garbage_collection() -> Iterator[None]:
    """Avoid garbage collection passes over the libraries during their import and at exit."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        if "triton" not in sys.modules:  # It would report its uncollected objects as leaks.
            atexit.register(gc.freeze)
