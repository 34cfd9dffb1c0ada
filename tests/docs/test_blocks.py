"""Runs each page's Python blocks and `nearkin` commands in order, and checks the printed output."""

import contextlib
import io
import re
import shlex
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from click.testing import CliRunner
from docs.pages import PAGES, list_code_blocks
from media_directories import write_shape_directory, write_tickets

from benchmarks.cli.loans import make_loans
from nearkin.cli import main

# The stems of the files that the commands assume the reader has.
READER_TABLES = ["loans", "applicants", "last_quarter", "march", "european"]
READER_MEDIA = {
    "photos/": write_shape_directory,
    "new_photos/": partial(write_shape_directory, count=2, seed=1),
    "more_photos/": partial(write_shape_directory, count=2, seed=2),
    "tickets.csv": write_tickets,
}
NUMBER_PATTERN = re.compile(r"[-+<>]?\d+(?:[.,]\d+)*")


def list_commands(block):
    """Return the `nearkin` commands of a shell block."""
    code = block.code.replace("\\\n", " ") if block.language == "sh" else ""
    return re.findall(r"^nearkin .*", code, re.MULTILINE)


def list_runnable_blocks(page):
    blocks = list_code_blocks(page)
    return [block for block in blocks if block.language == "python" or list_commands(block)]


def create_reader_table(file_name):
    """Write one of `READER_TABLES`, if `file_name` names one that does not exist yet."""
    stem, _, extension = file_name.partition(".")
    if stem not in READER_TABLES or extension not in ("csv", "csv.gz", "xlsx"):
        return
    if Path(file_name).exists():
        return
    seed = READER_TABLES.index(stem)
    table = make_loans(300, seed).assign(loan_id=[f"L-{seed + 1}{row:03}" for row in range(300)])
    if stem == "applicants":
        del table["status"]
    if extension == "xlsx":
        table.to_excel(file_name, sheet_name="2025", index=False)
    elif stem == "european":
        table.to_csv(file_name, sep=";", decimal=",", index=False)
    else:
        table.to_csv(file_name, index=False)


def create_reader_media(code):
    """Write those of `READER_MEDIA` that `code` names, unless they exist."""
    for name, write in READER_MEDIA.items():
        if re.search(f'[ "]{re.escape(name)}', code) and not Path(name).exists():
            write(name)


def run_command(command):
    _, *arguments = shlex.split(command, comments=True)
    for argument in arguments:
        create_reader_table(argument)
    stdin = None
    if arguments[-2:-1] == ["<"]:
        *arguments, _, stdin_path = arguments
        stdin = Path(stdin_path).read_bytes()
    result = CliRunner().invoke(main, arguments, stdin, prog_name="nearkin", catch_exceptions=False)
    assert result.exit_code == 0, f"{command}\n{result.output}"
    return re.sub(r"^Compiling .*\n", "", result.output, flags=re.MULTILINE)  # Cold cache only.


def run_block(page, block, namespace):
    """Return what the block prints."""
    create_reader_media(block.code)
    if block.language != "python":
        return "".join(map(run_command, list_commands(block)))
    # The blank lines make a traceback show the page's line numbers.
    code = compile("\n" * block.preceding_line_count + block.code, page, "exec")
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        exec(code, namespace)
    return stdout.getvalue()


def matches_output(expected, actual):
    """Compare texts, where a line of `...` in `expected` matches any lines.

    Whitespace is ignored. So are the values of numbers, since a fit may round differently on
    another CPU.
    """

    def normalize_text(text):
        return "".join(NUMBER_PATTERN.sub("#", text).split())

    sections = re.split(r"^\s*\.\.\.$", expected, flags=re.MULTILINE)
    pattern = ".*".join(re.escape(normalize_text(section)) for section in sections)
    return re.fullmatch(pattern, normalize_text(actual)) is not None


def create_readme_namespace():
    """Return the variables that the README's snippets assume the reader has."""
    table = make_loans(300, 0)
    rows, labels = table[["age", "amount"]].to_numpy(), table["status"]
    namespace = {"loans": table, "applicants": make_loans(20, 1), "rows": rows, "queries": rows[:5]}
    return namespace | {"X_train": rows, "y_train": labels, "X_test": rows[:5]}


def has_gpu():
    return find_spec("torch") and __import__("torch").cuda.is_available()


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if list_runnable_blocks(page)])
def test_page_code_runs_and_prints_documented_output(page, tmp_path, monkeypatch):
    if page == "docs/gpu.md" and not has_gpu():
        pytest.skip("needs a GPU")
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    namespace = {"__name__": "__main__"}
    if page == "README.md":
        namespace |= create_readme_namespace()
    try:
        for block in list_runnable_blocks(page):
            output = run_block(page, block, namespace)
            if block.expected_output is not None:
                location = f"{page}:{block.preceding_line_count}"
                assert matches_output(block.expected_output, output), f"{location}\n{output}"
    finally:
        plt.close("all")


@pytest.mark.parametrize("page", PAGES)
def test_page_has_no_unchecked_transcript(page):
    assert [block for block in list_code_blocks(page) if block.code.startswith("$ ")] == []


@pytest.mark.parametrize(
    ("expected", "is_match"),
    [
        ("Vote:  repaid (80%)\nDone", True),
        ("Vote: repaid (83.4%)\n...\n", True),
        ("Vote: repaid 83.4%\nDone", False),
        ("Vote: repaid (83.4%)", False),
    ],
)
def test_matches_output_detects_changed_text(expected, is_match):
    assert matches_output(expected, "Vote: repaid (83.4%)\nDone\n") == is_match
