"""Prints results and messages, with the control characters of user-supplied text escaped."""

import json
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from nearkin.formatting import escape_control_characters, to_json_value

if TYPE_CHECKING:
    from rich.console import Console


def print_message(message: str) -> None:
    """Print `message` to standard error."""
    click.echo(escape_control_characters(message), err=True)


def create_console(*, stderr: bool = False) -> Console:
    """Return a console that interprets no markup and propagates `BrokenPipeError`."""
    from rich.console import Console

    class RaisingConsole(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError

    colors: Any = None if os.environ.get("NO_COLOR") else "auto"
    return RaisingConsole(
        stderr=stderr, color_system=colors, markup=False, emoji=False, highlight=False
    )


def print_result(text: str = "", *, bold: bool = False) -> None:
    """Print a paragraph to standard output. It is wrapped only in a terminal."""
    console, style = create_console(), "bold" if bold else ""
    console.print(escape_control_characters(text), style=style, soft_wrap=not console.is_terminal)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], alignments: str) -> None:
    """Print a table. `alignments` has "<" (wrapped) or ">" (not wrapped) for each column."""
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for title, alignment in zip(map(escape_control_characters, header), alignments, strict=True):
        if alignment == ">":
            table.add_column(title, justify="right", no_wrap=True)
        else:
            table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*map(escape_control_characters, row))
    console = create_console()
    with console.capture() as capture:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()), color=True)


def print_json(value: Any) -> None:
    """Print strict JSON in ASCII. NaN and infinity become null."""
    click.echo(json.dumps(to_json_value(value), indent=2, allow_nan=False))


def print_json_list(entries: Iterable[Any]) -> None:
    """Stream `entries` as a JSON array with one entry per line."""
    prefix = "["
    for entry in entries:
        click.echo(f"{prefix}\n{json.dumps(to_json_value(entry), allow_nan=False)}", nl=False)
        prefix = ","
    click.echo("[]" if prefix == "[" else "\n]")
