import re
import sys

import pytest

from nearkin.cli import progress


def test_commands_escape_control_characters_and_ignore_markup(run_cli, write_csv, generate_loans):
    names = {"repaid": "[bold red]ok[/] :smile:", "default": "\x1b]0;title\x07\x9b2J[/x]"}
    rows = [
        {"id": f"\x1b[{index}m", "\x1b[31m[/b]": row["income"], "y": names[row["status"]]}
        for index, row in enumerate(generate_loans(60, 0))
    ]
    write_csv("escapes.csv", rows)
    output = [
        run_cli(*line.split(), FORCE_COLOR="1", NO_COLOR="1").output
        for line in (
            "fit escapes.csv -t y",
            "info escapes.knn --columns",
            "info escapes.knn --json",
            "evaluate escapes.knn escapes.csv",
            "explain escapes.knn escapes.csv --row 1",
            "audit escapes.knn",
        )
    ]
    output.append(run_cli("fit", "escapes.csv", "-t", "\x1b[31m", status=2).output)
    assert not re.search("[\x1b\x07\x9b]", "".join(output))
    assert "[bold red]ok[/] :smile:" in output[0]
    assert r"\x1b[31m[/b]" in output[0]


def test_styles_appear_in_terminal_unless_no_color_is_set(run_cli):
    assert "\x1b[" not in run_cli("info", "status.knn", FORCE_COLOR=None).stdout
    environment = {"FORCE_COLOR": "1", "TERM": "xterm"}
    assert "\x1b[1m" in run_cli("info", "status.knn", NO_COLOR=None, **environment).stdout
    assert "\x1b[" not in run_cli("info", "status.knn", NO_COLOR="1", **environment).stdout


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_bar_appears_only_in_terminal(monkeypatch, capsys, is_terminal):
    class ImmediateTimer(progress.threading.Timer):
        def start(self):
            self.function()

    monkeypatch.setattr(progress.threading, "Timer", ImmediateTimer)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    with progress.show_progress("Predicting") as set_progress:
        set_progress(1200, 0.5)
    output = capsys.readouterr()
    assert ("Predicting: 1,200 rows" in output.err, output.out) == (is_terminal, "")


def test_compilation_is_announced_once_and_not_with_warm_cache(run_cli, monkeypatch, capsys):
    import numba

    monkeypatch.setattr(progress._CompileListener, "has_printed", False)
    with progress.show_progress("Predicting"):
        assert numba.njit(lambda: 1)() + numba.njit(lambda: 2)() == 3
    assert capsys.readouterr().err.count("Compiling") == 1
    run_cli("predict", "status.knn", "new.csv")
    monkeypatch.setattr(progress._CompileListener, "has_printed", False)
    assert run_cli("predict", "status.knn", "new.csv").stderr == ""
