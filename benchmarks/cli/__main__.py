"""The command line of the command line's benchmark."""

import compileall
import json
import math
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import pandas as pd

import nearkin
from benchmarks import report
from benchmarks.cli import peer
from benchmarks.cli.loans import TARGET, make_loans
from benchmarks.cli.process import Cost, measure_process
from nearkin.kernels.cpu import PATH
from nearkin.parallel import count_allowed_cores

_PAGE = Path(__file__).parents[2] / "docs" / "cli-benchmarks.md"
_NEARKIN = Path(sys.executable).with_name("nearkin")
_TRAINING_ROWS, _ROWS, _PEER_ROWS, _REPEATS, _ROUNDS = 100_000, 1_000_000, 100_000, 10, 5
# Peak memory varies by about this fraction from run to run.
_MEMORY_TOLERANCE = 0.1


class Workspace:
    """The files and both fitted models, in a directory."""

    def __init__(self, directory: Path, training_rows: int, rows: int) -> None:
        self.directory, self.output = directory, directory / "out.csv"
        self.queries = make_loans(rows, seed=1)
        self.truth = self.queries.pop(TARGET)
        training, self._model = directory / "training.csv", directory / "loans.knn"
        make_loans(training_rows, seed=0).to_csv(training, index=False)
        fit = [_NEARKIN, "fit", training, "--target", TARGET, "-o", self._model, "--json"]
        self.k = json.loads(subprocess.check_output(fit))["k"]
        self._pickle = directory / "loans.pkl"
        self.peer_form = peer.fit_fastest(
            training, pd.read_csv(self.write_queries(5000)), self._pickle
        )
        self.run_nearkin(self.write_queries(5000))  # Fills the compile cache.

    def write_queries(self, rows: int) -> Path:
        """Return a CSV file of the first queries."""
        if not (path := self.directory / f"{rows}.csv").exists():
            self.queries[:rows].to_csv(path, index=False)
        return path

    def write_repeated_queries(self, times: int) -> Path:
        """Return a CSV file that holds all queries several times."""
        path = self.directory / "repeated.csv"
        with self.write_queries(len(self.queries)).open("rb") as source, path.open("wb") as sink:
            start = sink.write(source.readline())
            for _ in range(times):
                source.seek(start)
                shutil.copyfileobj(source, sink)
        return path

    def run_nearkin(self, rows: Path) -> Cost:
        return measure_process(_NEARKIN, "predict", self._model, rows, "-o", self.output)

    def run_peer(self, rows: Path) -> Cost:
        return measure_process(sys.executable, "-P", peer.SCRIPT, self._pickle, rows, self.output)

    def compute_accuracy(self, rows: int) -> float:
        """Score the last output, which must have every row."""
        predicted = pd.read_csv(self.output, usecols=["prediction"])["prediction"]
        if len(predicted) != rows:
            raise click.ClickException(f"{rows:,} rows went in, but {len(predicted):,} came out.")
        return (predicted == self.truth[:rows]).mean()


def _format_status(text: str, met: bool) -> str:
    return f"**{text}**" if met else f"{text} (missed)"


def _format_speedup(peer_cost: float, nearkin_cost: float, target: float) -> str:
    # Rounded down, so that a near miss never reads as the target.
    return _format_status(
        f"{math.floor(10 * peer_cost / nearkin_cost) / 10}x", peer_cost / nearkin_cost >= target
    )


def _format_megabytes(cost: Cost) -> str:
    return f"{cost.peak_bytes / 1e6:,.0f} MB"


def _run_benchmark(workspace: Workspace, peer_rows: int, repeats: int, rounds: int) -> str:
    rows, one_row_path = len(workspace.queries), workspace.write_queries(1)
    help_seconds = min(measure_process(_NEARKIN, "--help") for _ in range(rounds)).seconds
    latencies = [
        (workspace.run_nearkin(one_row_path).seconds, workspace.run_peer(one_row_path).seconds)
        for _ in range(rounds)
    ]
    nearkin_latency, peer_latency = map(min, zip(*latencies, strict=True))
    nearkin_cost, nearkin_accuracy = (
        workspace.run_nearkin(workspace.write_queries(rows)),
        workspace.compute_accuracy(rows),
    )
    peer_cost, peer_accuracy = (
        workspace.run_peer(workspace.write_queries(peer_rows)),
        workspace.compute_accuracy(peer_rows),
    )
    scaled = peer_cost.seconds + max(peer_cost.seconds - peer_latency, 0) * (rows / peer_rows - 1)
    peer_time = f"{scaled:.3g} s"
    if peer_rows < rows:
        peer_time += f", scaled from {peer_cost.seconds:.3g} s on {peer_rows:,} rows"
    table_rows = [
        [
            "`nearkin --help`",
            _format_status(f"{help_seconds:.3f} s", help_seconds <= 0.2),
            "",
            "",
            "0.2 s",
        ],
        ["`predict`, one row", f"{nearkin_latency:.3g} s", f"{peer_latency:.3g} s"],
        [f"`predict`, {rows:,} rows", f"{nearkin_cost.seconds:.3g} s", peer_time],
        [
            "Its peak memory",
            _format_status(_format_megabytes(nearkin_cost), nearkin_cost.peak_bytes < 1e9),
        ],
    ]
    table_rows[1] += [_format_speedup(peer_latency, nearkin_latency, 1), "1x"]
    table_rows[2] += [_format_speedup(scaled, nearkin_cost.seconds, 5), "5x"]
    table_rows[3] += [_format_megabytes(peer_cost) if peer_rows == rows else "", "", "1,000 MB"]
    if repeats > 1:
        repeated_cost = workspace.run_nearkin(workspace.write_repeated_queries(repeats))
        is_constant = repeated_cost.peak_bytes <= (1 + _MEMORY_TOLERANCE) * nearkin_cost.peak_bytes
        work = f"Peak memory on {repeats * rows:,} rows, in {repeated_cost.seconds:.3g} s"
        table_rows.append(
            [work, _format_status(_format_megabytes(repeated_cost), is_constant), "", "", "no more"]
        )
    header = ["Work", "nearkin", "Peer", "Times faster", "Target"]
    return (
        f"{report.format_table(header, table_rows)}\n\n"
        f"nearkin chose k={workspace.k}, got {nearkin_accuracy:.1%} of the rows right, and used "
        f"{nearkin_cost.cpu_seconds:.3g} s of CPU on the {rows:,}.\n"
        f"The peer (k=5; {workspace.peer_form}) got {peer_accuracy:.1%} right."
    )


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("--training-rows", type=click.IntRange(100), default=_TRAINING_ROWS)
@click.option("--rows", type=click.IntRange(2), default=_ROWS, help="Rows to predict.")
@click.option(
    "--peer-rows",
    type=click.IntRange(2),
    default=_PEER_ROWS,
    help="Time the peer on so many of the rows, and scale its time up.",
)
@click.option(
    "--repeats",
    type=click.IntRange(1),
    default=_REPEATS,
    help="Measure memory again on the rows repeated so often; 1 skips that.",
)
@click.option("--rounds", type=click.IntRange(1), default=_ROUNDS, help="Runs of the short jobs.")
def main(training_rows: int, rows: int, peer_rows: int, repeats: int, rounds: int) -> None:
    """Time the nearkin command. A full run rewrites the results in docs/cli-benchmarks.md."""
    machine = report.describe_machine(
        ["pyarrow", "pandas", "scikit-learn"], PATH.name, count_allowed_cores()
    )
    click.echo(f"{machine}\n")
    # As pip does on installing. An editable install may have no bytecode, which the peer has.
    compileall.compile_dir(Path(nearkin.__file__).parent, quiet=1)
    with TemporaryDirectory() as directory:
        workspace = Workspace(Path(directory), training_rows, rows)
        results = _run_benchmark(workspace, min(peer_rows, rows), repeats, rounds)
    click.echo(results)
    sizes = training_rows, rows, repeats
    if sizes == (_TRAINING_ROWS, _ROWS, _REPEATS) and peer_rows >= _PEER_ROWS and rounds >= _ROUNDS:
        report.write_section(_PAGE, f"{machine}\n\n{results}")
        click.echo(f"\nWrote {_PAGE}.", err=True)
    else:
        click.echo(f"\nThis was a partial run, so {_PAGE.name} is unchanged.", err=True)


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.cli")
