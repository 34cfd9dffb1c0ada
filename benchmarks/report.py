"""Turns results into Markdown, and puts it into the docs."""

import math
import platform
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import geometric_mean

from benchmarks.comparison import Comparison, Result, get_fastest_peer
from nearkin.formatting import pluralize

START, END = "<!-- results: start -->", "<!-- results: end -->"
# No workload should be below this ratio.
_MIN_SPEEDUP = 2


def describe_machine(packages: Sequence[str], instruction_set: str, threads: int) -> str:
    """Describe the hardware and the libraries."""
    versions = [f"Python {platform.python_version()}"]
    for package in dict.fromkeys(["numpy", "numba", *packages]):
        try:
            versions.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            versions.append(f"{package} not installed")
    return (
        f"{_get_cpu_name()}, {pluralize(threads, 'thread')}, nearkin's {instruction_set} path.\n"
        f"{', '.join(versions)}."
    )


def format_summary(comparisons: Sequence[Comparison]) -> str:
    """Tabulate nearkin against the fastest peer, one row for each workload."""
    names = [r.contender.name for r in comparisons[0].results if not r.contender.is_peer]
    table_rows, ratios = [], []
    for comparison in comparisons:
        peer, target = get_fastest_peer(comparison.results), comparison.workload.target
        nearkin = [result for result in comparison.results if not result.contender.is_peer]
        cells = [
            comparison.workload.name,
            f"{peer.contender.name}, {format_seconds(peer.seconds)}" if peer else "",
        ]
        cells += [
            format_seconds(r.seconds) + _format_speedup(peer, r, target) if r.times else ""
            for r in nearkin
        ]
        table_rows.append([*cells, f"{target:g}x"])
        ratios += [peer.seconds / result.seconds for result in nearkin if peer and result.times][:1]
    mean = (
        f"\n\nThe geometric mean of each line's first ratio is {geometric_mean(ratios or [1]):.1f}."
    )
    return format_table(["Workload", "Fastest peer", *names, "Target"], table_rows) + mean * (
        len(ratios) > 1
    )


def format_details(comparisons: Sequence[Comparison]) -> str:
    """Tabulate every peer, and the memory that nearkin and the fastest peer took."""
    names = list(
        dict.fromkeys(
            r.contender.name
            for comparison in comparisons
            for r in comparison.results
            if r.contender.is_peer
        )
    )
    table_rows = []
    for comparison in comparisons:
        workload, (rows, columns), peer = (
            comparison.workload,
            comparison.shape,
            get_fastest_peer(comparison.results),
        )
        nearkin = next((r for r in comparison.results if r.times and not r.contender.is_peer), None)
        cells = {result.contender.name: _format_result(result) for result in comparison.results}
        size = f"{rows:,} x {columns:,}; {comparison.queries:,}"
        memory = " / ".join(f"{r.peak_bytes / 1e6:,.0f}" for r in (nearkin, peer) if r)
        table_rows.append([workload.name, size, *(cells.get(name, "") for name in names), memory])
    return format_table(["Workload", "Rows x columns; queries", *names, "Peak MB"], table_rows)


def format_peak_fractions(comparisons: Sequence[Comparison], peak: float) -> str:
    """Report the full-scan workloads as fractions of `peak` byte products a second."""
    fractions = [
        f"{math.prod(shape) * query_count / results[0].seconds / peak:.0%} on `{workload.name}`"
        for workload, shape, query_count, results in comparisons
        if workload.name.startswith("normal") and shape[1] >= 16
    ]
    return (
        f"In registers alone, these cores add up {peak / 1e9:.0f} billion byte products a second. "
        f"Build included, `Index` reaches {', '.join(fractions)}."
    )


def format_table(header: list[str], table_rows: Iterable[list[str]]) -> str:
    """Format rows as a Markdown table."""
    return "\n".join(
        f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *table_rows]
    )


def write_section(page: Path, results: str, section: str = "results") -> None:
    """Replace what stands between the markers of one section of the page."""
    start, end = (marker.replace("results", section) for marker in (START, END))
    before, _, rest = page.read_text(encoding="utf-8").partition(start)
    _, marker, after = rest.partition(end)
    if not marker:
        raise ValueError(f"{page} needs the lines {start} and {end}, in that order.")
    page.write_text(f"{before}{start}\n\n{results}\n\n{end}{after}", encoding="utf-8")


def round_down(ratio: float, digits: int = 1) -> float:
    """Round a speedup down, so that a near miss never reads as the target."""
    return float(math.floor(10**digits * ratio) / 10**digits)


def _format_speedup(peer: Result | None, result: Result, target: float) -> str:
    if peer is None:
        return ""
    ratio = round_down(peer.seconds / result.seconds)
    if ratio >= target:
        return f", **{ratio}x**"
    return f", {ratio}x" + f" (under {_MIN_SPEEDUP}x)" * (ratio < _MIN_SPEEDUP <= target)


def format_seconds(seconds: float) -> str:
    """Format a duration with three significant digits and a unit."""
    unit, factor = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * factor:.3g} {unit}".replace("1e+03", "1000")


def _format_result(result: Result) -> str:
    if result.pilot is None:
        return " ".join(result.skip_reason.split())
    if not result.times:
        return "pilot only"
    wrong = f", {1 - result.agreement:.0%} wrong" if result.agreement < 0.995 else ""
    return f"{format_seconds(result.seconds)} ({result.pilot.setting}{wrong})"


def _get_cpu_name() -> str:
    from llvmlite.binding import get_host_cpu_name

    model = platform.processor() or platform.machine()
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                model = line.partition(":")[2].strip()
    # Virtual machines often give a bare brand; LLVM names the generation.
    return f"{model} ({get_host_cpu_name()})"
