"""The arguments, options and --help layout that the commands share."""

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import click

from nearkin.errors import InputError

CommandFunction = Callable[..., None]
Decorator = Callable[[CommandFunction], CommandFunction]

ROW_NUMBERING_NOTE = "Row 1 is the first row under the header."
TABLE_FORMATS = ("csv", "tsv", "xlsx", "parquet", "jsonl", "json")
TABLE_PATH = click.Path(exists=True, allow_dash=True)
OUTPUT_PATH = click.Path(dir_okay=False, readable=False, allow_dash=True)


class _SectionedOption(click.Option):
    def __init__(self, *names: Any, heading: str, **kwargs: Any) -> None:
        super().__init__(*names, **kwargs)
        self.heading = heading


def create_option_group(heading: str) -> Callable[..., Any]:
    """Return a `click.option` whose options are listed under `heading`."""
    return functools.partial(click.option, cls=_SectionedOption, heading=heading)


class _SectionedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                # Without Click's notes, such as [x>=1].
                entry = record[0], option.help or ""
                sections.setdefault(getattr(option, "heading", "Options"), []).append(entry)
        for heading, entries in sections.items():
            with formatter.section(heading):
                formatter.write_dl(entries, col_max=24)


def format_examples(*lines: str) -> str:
    """Return a help epilog. The leading backspace keeps Click from rewrapping it."""
    return "\b\nExamples:\n" + "\n".join(f"  nearkin {line}" for line in lines)


def define_command(*example_lines: str) -> Callable[[CommandFunction], click.Command]:
    """Return a `click.command` decorator whose --help ends with `example_lines`."""
    return click.command(cls=_SectionedCommand, epilog=format_examples(*example_lines))


def compose_decorators(*decorators: Decorator) -> Decorator:
    """Combine option `decorators`, which --help then lists in this order."""
    return lambda command: functools.reduce(lambda f, g: g(f), reversed(decorators), command)


def _validate_model_path(_: click.Context, __: click.Parameter, path: str) -> str:
    """Raise early if `path` is not a model file, since MODEL and FILE may be swapped."""
    from nearkin.storage.model_file import read_metadata

    read_metadata(path)
    return path


model_argument = click.argument(
    "model_path",
    metavar="MODEL",
    type=click.Path(exists=True, dir_okay=False),
    callback=_validate_model_path,
)
target_option = click.option(
    "-t", "--target", metavar="COLUMN", help="The target column.  [default: the model's]"
)
table_argument = click.argument("file", type=TABLE_PATH)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
output_format_option = click.option(
    "--output-format",
    type=click.Choice(TABLE_FORMATS, case_sensitive=False),
    metavar="FORMAT",
    help="csv, tsv, xlsx, parquet, jsonl or json.  [default: by the output's name]",
)
output_option = functools.partial(click.option, "-o", "--output", type=OUTPUT_PATH)


def define_limit_option(name: str, default: int, description: str) -> Decorator:
    """Return an option that takes a positive integer N."""
    text = f"{description}  [default: {default}]"
    return click.option(name, type=click.IntRange(1), default=default, metavar="N", help=text)


class HardwareOptions(NamedTuple):
    """The values of --threads and --device."""

    threads: int | None = None
    device: str = "cpu"


def hardware_options(command: CommandFunction) -> CommandFunction:
    """Add --threads and --device. The command receives them as `hardware`."""

    @functools.wraps(command)
    def wrapper(threads: int | None, device: str, **kwargs: Any) -> None:
        if device != "cpu":
            from nearkin.engines.device import validate_device

            validate_device(device)
        command(hardware=HardwareOptions(threads, device), **kwargs)

    option = create_option_group("Hardware")
    threads_help = "Use at most N cores.  [default: all]"
    device_help = "cpu, or cuda to search on a GPU.  [default: cpu]"
    return compose_decorators(
        option("--threads", type=click.IntRange(1), metavar="N", help=threads_help),
        option("--device", default="cpu", metavar="NAME", help=device_help),
    )(wrapper)


_READ_OPTION_SPECS: dict[str, dict[str, Any]] = {
    "sheet": {"metavar": "NAME", "help": "The sheet of a workbook."},
    "header_row": {
        "type": click.IntRange(0),
        "metavar": "LINE",
        "help": "The line that holds the column names; 0 if none does.",
    },
    "all_rows": {
        "is_flag": True,
        "help": "Keep every row below the names, even totals, units and remarks.",
    },
    "format": {"metavar": "FORMAT", "help": "The input's: csv, tsv, xlsx, parquet, jsonl or json."},
    "encoding": {"metavar": "NAME", "help": "Such as utf-8 or cp1252."},
    "separator": {"metavar": "MARK", "help": 'The field separator, such as ";" or tab.'},
    "decimal": {"type": click.Choice([".", ","]), "help": "The decimal separator."},
    "dates": {
        "type": click.Choice(["day-first", "month-first"]),
        "help": "How to read 01/02/2025.",
    },
}


def read_options(command: CommandFunction) -> CommandFunction:
    """Add the options for reading a table. The command receives them as `read_options`."""

    @functools.wraps(command)
    def wrapper(on_invalid: str, **kwargs: Any) -> None:
        from nearkin.io.read_options import ReadOptions
        from nearkin.tables.invalid_cells import use_invalid_policy

        try:
            parsed = ReadOptions(**{name: kwargs.pop(name) for name in _READ_OPTION_SPECS})
        except InputError as error:
            raise click.UsageError(str(error)) from None
        with use_invalid_policy(on_invalid):
            command(read_options=parsed, **kwargs)

    option = create_option_group("Reading the table (inferred from the file, unless given)")
    specs = _READ_OPTION_SPECS.items()
    options = (option(f"--{name.replace('_', '-')}", **spec) for name, spec in specs)
    on_invalid_option = option(
        "--on-invalid",
        type=click.Choice(["error", "missing"]),
        default="error",
        help="Stop at cells that cannot be parsed, or read them as missing.  [default: error]",
    )
    return compose_decorators(*options, on_invalid_option)(wrapper)


def parse_row_range(text: str) -> range | None:
    """Parse 1-based row numbers, such as "7" or "10-12", as row ids. Return None if invalid."""
    match = re.fullmatch(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?", text)
    if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]):
        return None
    return range(int(match[1]) - 1, int(match[2] or match[1]))
