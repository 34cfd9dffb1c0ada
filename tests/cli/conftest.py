import csv
import shutil
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from nearkin.cli import main


def _run_cli(*arguments, status=0, stdin=None, **environment):
    result = CliRunner().invoke(
        main,
        list(map(str, arguments)),
        input=stdin,
        env={"COLUMNS": "80", **environment},
        prog_name="nearkin",
        catch_exceptions=False,
    )
    assert result.exit_code == status, result.output
    return result


def _write_csv(path, rows, columns=None):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns or list(rows[0]), extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path


def _generate_loans(row_count, seed):
    """Return rows whose status and price are noisy functions of income, debt and home."""
    generator = np.random.default_rng(seed)
    rows = []
    for index in range(row_count):
        income, debt = generator.integers(20, 100), round(generator.random(), 2)
        home = ["own", "rent"][generator.integers(2)]
        score = income / 80 - debt + 0.3 * (home == "own") + generator.normal(0, 0.05)
        rows.append(
            {
                "loan_id": f"L{seed}-{index + 1}",
                "income": income,
                "debt": f"{debt:.2f}",
                "home": home,
                "agent": f"secret-{generator.integers(3)}",
                "price": round(100 * score, 1),
                "status": "repaid" if score > 0.3 else "default",
            }
        )
    return rows


@pytest.fixture
def run_cli():
    """Run the command line in this process, and assert its exit status."""
    return _run_cli


@pytest.fixture
def start_cli():
    """Start the command line in a subprocess, which first runs the Python code `setup`."""

    def start_process(*arguments, setup="", **streams):
        script = f"{setup}\nfrom nearkin.cli import main\nmain(prog_name='nearkin')"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | streams
        processes.append(subprocess.Popen([sys.executable, "-c", script, *arguments], **pipes))
        return processes[-1]

    processes = []
    yield start_process
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def write_csv():
    return _write_csv


@pytest.fixture
def generate_loans():
    return _generate_loans


@pytest.fixture(scope="session")
def _fitted_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fitted")
    training_path = _write_csv(directory / "past.csv", _generate_loans(150, seed=0))
    _write_csv(directory / "new.csv", _generate_loans(40, seed=1))
    for target, other_target in (("status", "price"), ("price", "status")):
        ignored = ("--ignore", f"agent,{other_target}")
        _run_cli(
            "fit", training_path, "--target", target, *ignored, "-o", directory / f"{target}.knn"
        )
    return directory


@pytest.fixture(autouse=True)
def _use_temporary_directory(_fitted_directory, tmp_path, monkeypatch):
    shutil.copytree(_fitted_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
