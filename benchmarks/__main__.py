"""The benchmark's command line."""

from contextlib import ExitStack, closing
from pathlib import Path

import click

from benchmarks import known_score, peak_throughput, report, special_cases, sweep
from benchmarks.comparison import Protocol, compare_contenders
from benchmarks.contenders import CONTENDERS
from benchmarks.datasets import DEBIAN_DIRECTORY, MissingDataError, load_fashion_mnist
from benchmarks.verification import WrongResultError
from benchmarks.worker import Worker, drop_blas_overrides
from benchmarks.workloads import WORKLOADS
from nearkin.kernels.cpu import PATH
from nearkin.parallel import count_allowed_cores

_PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
_ROUNDS = 3
_GROUPS = ("sweep", "cases", "fixed")


def _parse_seeds(context: click.Context, parameter: click.Parameter, text: str) -> list[int]:
    return [click.IntRange(0).convert(seed, parameter, context) for seed in text.split(",")]


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option(
    "-g",
    "--group",
    "groups",
    multiple=True,
    type=click.Choice(_GROUPS),
    help="Run only this group. May be repeated.",
)
@click.option(
    "-w",
    "--workload",
    "workload_names",
    multiple=True,
    type=click.Choice([*(workload.name for workload in WORKLOADS), known_score.NAME]),
    help="Run only this workload. May be repeated.",
)
@click.option(
    "-c",
    "--contender",
    "contender_names",
    multiple=True,
    type=click.Choice([contender.name for contender in CONTENDERS], case_sensitive=False),
    help="Run only this contender. May be repeated.",
)
@click.option("-r", "--rounds", type=click.IntRange(1), default=_ROUNDS, help="Timed rounds.")
@click.option(
    "--fashion-mnist",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=DEBIAN_DIRECTORY,
    help="The directory with Fashion-MNIST's four files.",
)
@click.option("--quick", "is_quick", is_flag=True, help="Skip peers that cannot be the fastest.")
@click.option(
    "--seeds",
    default="1,2,3",
    callback=_parse_seeds,
    help="The sweep's seeds, separated by commas.",
)
@click.option(
    "--count",
    "workload_count",
    type=click.IntRange(1),
    default=sweep.WORKLOAD_COUNT,
    help="The sweep's workloads per seed.",
)
def main(
    groups: tuple[str, ...],
    workload_names: tuple[str, ...],
    contender_names: tuple[str, ...],
    rounds: int,
    directory: Path,
    is_quick: bool,
    seeds: list[int],
    workload_count: int,
) -> None:
    """Time nearkin beside its peers. A full run of a group rewrites it in docs/benchmarks.md."""
    groups = groups or (("fixed",) if workload_names or contender_names else _GROUPS)
    if (workload_names or contender_names) and set(groups) != {"fixed"}:
        raise click.UsageError("--workload and --contender apply only to --group fixed.")
    drop_blas_overrides()
    protocol = Protocol(rounds, count_allowed_cores(), is_quick)
    contenders = [c for c in CONTENDERS if c.name in contender_names or not contender_names]
    machine_description = report.describe_machine(
        [c.package for c in contenders], PATH.name, protocol.threads
    )
    click.echo(f"{machine_description}\n")

    with ExitStack() as stack:
        workers = [stack.enter_context(closing(Worker(contender))) for contender in contenders]
        for group in dict.fromkeys(groups):
            is_full = not workload_names and not contender_names and rounds >= _ROUNDS
            if group == "sweep":
                results = sweep.run_sweep(seeds, workload_count, workers, protocol)
                is_full &= workload_count >= sweep.WORKLOAD_COUNT
            elif group == "cases":
                results = special_cases.run_cases(workers, protocol)
            else:
                results, is_full = _run_fixed(workload_names, directory, workers, protocol, is_full)
            click.echo(f"\n{results}")
            if is_full:
                section = "results" if group == "fixed" else group
                report.write_section(_PAGE, f"{machine_description}\n\n{results}", section)
                click.echo(f"\nWrote {_PAGE}.", err=True)
            else:
                click.echo(f"\nThis was a partial run, so {_PAGE.name} is unchanged.", err=True)


def _run_fixed(
    workload_names: tuple[str, ...],
    directory: Path,
    workers: list[Worker],
    protocol: Protocol,
    is_full: bool,
) -> tuple[str, bool]:
    """Return the fixed workloads' report, and `is_full` unless a data set was missing."""
    workloads = {workload.name: workload for workload in WORKLOADS}
    comparisons, checks = [], []
    for name in dict.fromkeys(workload_names or [*workloads, known_score.NAME]):
        try:
            if workload := workloads.get(name):
                data = workload.load(directory)
                comparisons.append(compare_contenders(workload, data, workers, protocol))
                click.echo(report.format_summary(comparisons[-1:]).splitlines()[-1], err=True)
            elif workload_names or any(worker.contender.votes for worker in workers):
                checks.append(known_score.check_score(load_fashion_mnist(directory)))
        except MissingDataError as error:
            click.echo(f"Skipped {name}: {error}\n", err=True)
            is_full = False

    if is_full:
        peak = peak_throughput.measure_products_per_second(protocol.threads)
        checks.append(report.format_peak_fractions(comparisons, peak))
    tables = (
        [report.format_summary(comparisons), "### Every peer", report.format_details(comparisons)]
        if comparisons
        else []
    )
    return "\n\n".join([*tables[:1], *checks, *tables[1:]]), is_full


if __name__ == "__main__":
    try:
        main(prog_name="python -m benchmarks")
    except WrongResultError as error:
        raise SystemExit(" ".join([f"Error: {error}", *getattr(error, "__notes__", [])])) from error
