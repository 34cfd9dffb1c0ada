"""The accuracy benchmark's command line."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

import click

from benchmarks import report
from benchmarks.accuracy import catboost_comparison, result_tables, time_order, uncertainty
from benchmarks.accuracy.challenges import CHALLENGES, measure_fashion
from benchmarks.accuracy.methods import GRID, METHODS
from benchmarks.accuracy.scoring import Outcome, measure_method
from benchmarks.accuracy.tables import SEEDS, TABLES
from benchmarks.datasets import DEBIAN_DIRECTORY, MissingDataError
from benchmarks.worker import drop_blas_overrides
from nearkin.kernels.cpu import PATH
from nearkin.parallel import count_allowed_cores

_DOCS = Path(__file__).parents[2] / "docs"
_PACKAGES = ("nearkin", "scikit-learn", "pandas")
# Each process reports its own CPU time, but many of them would compete for cache and memory.
_MAX_WORKERS = 2

Names = tuple[str, ...]


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option(
    "-p",
    "--part",
    type=click.Choice(["tables", "challenges", "uncertainty", "time-order"]),
    help="Run only this part.",
)
@click.option(
    "-t",
    "--table",
    "tables",
    multiple=True,
    type=click.Choice(list(TABLES)),
    help="Run only this table. May be repeated.",
)
@click.option(
    "-m",
    "--method",
    "methods",
    multiple=True,
    type=click.Choice(list(METHODS)),
    help="Run only this method on the tables. May be repeated.",
)
@click.option(
    "-c",
    "--challenge",
    "challenges",
    multiple=True,
    type=click.Choice(list(CHALLENGES)),
    help="Run only this challenge. May be repeated.",
)
@click.option(
    "--catboost",
    "table_directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Only compare with CatBoost, on the tables in this directory's manifest.json.",
)
@click.option("--seed", default=0, help="With --catboost: the split. Only 0 is written to docs/.")
@click.option(
    "--recorded", is_flag=True, help="With --catboost: read its results from the manifest."
)
@click.option("--full-grid", is_flag=True, help="Run the grid search on all three splits.")
@click.option(
    "--fashion-mnist",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=DEBIAN_DIRECTORY,
    help="The directory with Fashion-MNIST's four files.",
)
def main(
    part: str | None,
    tables: Names,
    methods: Names,
    challenges: Names,
    table_directory: Path | None,
    seed: int,
    recorded: bool,
    full_grid: bool,
    directory: Path,
) -> None:
    """Score nearkin beside its peers. A part that runs in full is rewritten under docs/."""
    drop_blas_overrides()
    if table_directory:
        if recorded and seed:
            raise click.UsageError("The manifest's results are for seed 0. Omit --recorded.")
        _publish_results("catboost", _compare_catboost(table_directory, seed, recorded), not seed)
        return
    everything = not (part or tables or methods or challenges)
    if everything or part == "uncertainty":
        names = _list_available_tables(tables)
        _publish_results(
            "uncertainty", _measure_coverage(names) if names else "", len(names) == len(TABLES)
        )
    if (
        everything
        or part == "tables"
        or (part not in ("uncertainty", "time-order") and (tables or methods))
    ):
        names = _list_available_tables(tables)
        chosen = [method for method in METHODS if method in methods or not methods]
        results = _compare_methods(names, chosen, full_grid) if names else ""
        _publish_results("tables", results, not (tables or methods) and len(names) == len(TABLES))
    if everything or part == "time-order":
        _publish_results("time-order", *_measure_time_order())
    if everything or part == "challenges" or challenges:
        results, is_complete = _run_challenges(challenges or list(CHALLENGES), directory)
        _publish_results("challenges", results, is_complete and not challenges)


def _list_available_tables(requested: Names) -> list[str]:
    return [name for name in TABLES if (name in requested or not requested) and _is_available(name)]


def _is_available(table: str) -> bool:
    try:
        TABLES[table].load()
    except MissingDataError as error:
        click.echo(f"Skipped {table}: {error}", err=True)
        return False
    return True


def _compare_methods(tables: Sequence[str], methods: Sequence[str], full_grid: bool) -> str:
    outcomes: dict[str, dict[str, Outcome]] = {method: {} for method in methods}
    with _create_pool() as pool:
        jobs = {}
        for method in methods:
            seeds = SEEDS[:1] if method == GRID and not full_grid else SEEDS
            jobs |= {
                (method, t): pool.submit(measure_method, TABLES[t], method, seeds) for t in tables
            }
        for (method, table), job in jobs.items():
            outcomes[method][table] = job.result()
            click.echo(f"Ran {method} on {table}.", err=True)
    return result_tables.format_results(outcomes, full_grid)


def _compare_catboost(directory: Path, seed: int, is_recorded: bool) -> str:
    measure_table = catboost_comparison.measure_table
    with _create_pool() as pool:
        jobs = {
            entry["name"]: pool.submit(measure_table, directory, entry, seed, is_recorded)
            for entry in catboost_comparison.read_manifest(directory)
        }
        text = catboost_comparison.format_results({n: job.result() for n, job in jobs.items()})
    return text + "\n\nCatBoost's figures are from an earlier run, in the manifest." * is_recorded


def _measure_coverage(tables: Sequence[str]) -> str:
    with _create_pool() as pool:
        jobs = {
            name: pool.submit(uncertainty.measure_coverage, TABLES[name], SEEDS) for name in tables
        }
        return uncertainty.format_results({name: job.result() for name, job in jobs.items()})


def _measure_time_order() -> tuple[str, bool]:
    with _create_pool() as pool:
        jobs = {
            n: pool.submit(time_order.measure_time_table, n, SEEDS) for n in time_order.TIME_TABLES
        }
        jobs["vowel"], results = pool.submit(time_order.measure_new_speakers), {}
        for name, job in jobs.items():
            try:
                results[name] = job.result()
            except MissingDataError as error:
                click.echo(f"Skipped {name}: {error}", err=True)
    return time_order.format_results(results), len(results) == len(jobs)


@contextmanager
def _create_pool() -> Iterator[ProcessPoolExecutor]:
    pool = ProcessPoolExecutor(min(_MAX_WORKERS, count_allowed_cores()), get_context("spawn"))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _run_challenges(names: Sequence[str], directory: Path) -> tuple[str, bool]:
    table_rows, is_complete = [], True
    for name in names:
        arguments = [directory] if CHALLENGES[name] is measure_fashion else []
        # A fresh process, so that no challenge inherits another's memory or threads.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            try:
                table_rows += process.submit(CHALLENGES[name], *arguments).result()
                click.echo(f"Ran {name}.", err=True)
            except MissingDataError as error:
                click.echo(f"Skipped {name}: {error}", err=True)
                is_complete = False
    header = ["Measure", "nearkin", "Target", "Details"]
    return report.format_table(header, [row.format_cells() for row in table_rows]), is_complete


def _publish_results(part: str, results: str, is_full: bool) -> None:
    threads = count_allowed_cores() if part == "challenges" else 1
    page = _DOCS / (f"{part}.md" if part in ("uncertainty", "time-order") else "accuracy.md")
    text = f"{report.describe_machine(_PACKAGES, PATH.name, threads)}\n\n{results}"
    click.echo(f"\n{text}\n")
    if is_full:
        report.write_section(page, text, part)
        click.echo(f"Wrote the {part} to {page}.", err=True)
    else:
        click.echo(f"This was a partial run, so {page.name} stays as it is.", err=True)


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.accuracy")
