"""The rest of the family against scikit-learn at its best: `python -m benchmarks.family`."""

import math
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from scipy.sparse import issparse
from sklearn import impute, neighbors

import nearkin
from benchmarks import report
from nearkin.kernels import cpu
from nearkin.parallel import count_allowed_cores

PAGE = Path(__file__).parent.parent / "docs" / "estimators.md"
_TARGET = 3
# scikit-learn's settings are compared on this fraction of the rows, and the best two get all rows.
_PILOT_FRACTION = 0.15
_NEIGHBORS_IN_RADIUS = 30


class Case(NamedTuple):
    """`run` takes the class or function, the rows, and a radius that suits them."""

    name: str
    run: Callable[[Any, Any, float], Any]
    shape: tuple[int, int]
    # The fraction of missing values, and in how many of the columns.
    missing: tuple[float, int] | None = None


def _choose_radius(X: Any) -> float:
    """Return the radius within which the middle one of some rows has the usual neighbours."""
    distances = np.sqrt([np.square(X - row).sum(axis=1) for row in X[:9]])
    # Halfway between two rows, so that rounding does not decide whether either is inside.
    return float(
        np.median(np.sort(distances)[:, _NEIGHBORS_IN_RADIUS : _NEIGHBORS_IN_RADIUS + 2].mean(1))
    )


def _classify(estimator_class: Any, X: Any, radius: float) -> Any:
    half = len(X) // 2
    return (
        estimator_class(radius, outlier_label=0)
        .fit(X[:half], X[:half, 0] // 1 % 3)
        .predict(X[half:])
    )


def _regress(estimator_class: Any, X: Any, radius: float) -> Any:
    half = len(X) // 2
    return estimator_class(radius, weights="distance").fit(X[:half], X[:half, 0]).predict(X[half:])


_RUNS = {
    "RadiusNeighborsClassifier": _classify,
    "RadiusNeighborsRegressor": _regress,
    "KNeighborsTransformer": lambda estimator_class, X, _: estimator_class(
        n_neighbors=15
    ).fit_transform(X),
    "RadiusNeighborsTransformer": lambda estimator_class, X, radius: estimator_class(
        radius=radius
    ).fit_transform(X),
    "kneighbors_graph": lambda function, X, _: function(X, 15),
    "radius_neighbors_graph": lambda function, X, radius: function(X, radius),
    "LocalOutlierFactor": lambda estimator_class, X, _: (
        estimator_class().fit(X).negative_outlier_factor_
    ),
}


def _impute(estimator_class: Any, X: Any, _: float) -> Any:
    return estimator_class().fit_transform(X)


CASES = [
    *(
        Case(name, run, shape)
        for name, run in _RUNS.items()
        for shape in [(100_000, 3), (20_000, 32)]
    ),
    Case("KNNImputer", _impute, (10_000, 6), (0.2, 6)),
    Case("KNNImputer", _impute, (10_000, 30), (0.1, 2)),
    Case("KNNImputer", _impute, (4000, 30), (0.2, 30)),
    Case("KNNImputer", _impute, (3000, 500), (0.2, 1)),
    Case("KNNImputer", _impute, (1500, 500), (0.05, 500)),
]


def _make_rows(case: Case, fraction: float) -> tuple[Any, float]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((max(100, int(case.shape[0] * fraction)), case.shape[1]))
    radius = _choose_radius(X)
    if case.missing:
        subset = X[:, : case.missing[1]]
        subset[rng.random(subset.shape) < case.missing[0]] = np.nan
    return X, radius


def _list_peers(name: str) -> dict[str, Any]:
    if name == "KNNImputer":
        return {"defaults": impute.KNNImputer}
    algorithms = (
        [{}]
        if name.endswith("graph")
        else [{"algorithm": a} for a in ("kd_tree", "ball_tree", "brute")]
    )
    settings = [{**subset, "n_jobs": jobs} for subset in algorithms for jobs in (None, -1)]
    return {
        ", ".join(f"{key}={value}" for key, value in options.items()): partial(
            getattr(neighbors, name), **options
        )
        for options in settings
    }


def _time_call(run: Callable[[], Any], clock: Callable[[], float]) -> tuple[float, Any]:
    start, output = clock(), run()
    return clock() - start, output


def _are_close(nearkin_value: Any, expected: Any) -> bool:
    if issparse(nearkin_value):
        return abs(nearkin_value - expected).max() < 1e-6
    return np.allclose(nearkin_value, expected, atol=1e-6, equal_nan=True)


def compare_case(case: Case, scale: float, clock: Callable[[], float]) -> list[str]:
    """Time both libraries, make sure that they agree, and return a row of the table."""
    small, full = _make_rows(case, scale * _PILOT_FRACTION), _make_rows(case, scale)
    peers, nearkin_value = _list_peers(case.name), getattr(nearkin, case.name)
    pilot_seconds = {
        name: _time_call(partial(case.run, peer, *small), clock)[0] for name, peer in peers.items()
    }
    best = [
        name
        for name in sorted(pilot_seconds, key=pilot_seconds.get)[:2]
        if pilot_seconds[name] < 2 * min(pilot_seconds.values())
    ]
    full_runs = {name: _time_call(partial(case.run, peers[name], *full), clock) for name in best}
    setting = min(full_runs, key=lambda name: full_runs[name][0])
    case.run(nearkin_value, *full)  # Loads the kernels.
    seconds, output = _time_call(partial(case.run, nearkin_value, *full), clock)
    peer_seconds, expected = full_runs[setting]
    if not _are_close(output, expected):
        raise click.ClickException(f"{case.name} differs from scikit-learn's in its results.")
    ratio, rows = math.floor(10 * peer_seconds / seconds) / 10, "{:,} x {}".format(*full[0].shape)
    if case.missing:
        rows += ", {:.0%} missing in {} of the columns".format(*case.missing)
    speedup = f"**{ratio}x**" if ratio >= _TARGET else f"{ratio}x (missed)"
    return [f"`{case.name}`", rows, f"{peer_seconds:.3g} s, {setting}", f"{seconds:.3g} s", speedup]


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(list(dict.fromkeys(c.name for c in CASES))))
@click.option("--scale", type=click.FloatRange(0.001), default=1.0, help="Multiplies the rows.")
@click.option("--cpu-time", is_flag=True, help="Count CPU time, for a machine that is not idle.")
def main(names: tuple[str, ...], scale: float, cpu_time: bool) -> None:
    """Time a fit and its queries. Without arguments, write the table into docs/estimators.md."""
    warnings.filterwarnings("ignore", "One or more samples have no neighbors")
    clock, table_rows = time.process_time if cpu_time else time.perf_counter, []
    for case in CASES:
        if case.name in names or not names:
            table_rows.append(compare_case(case, scale, clock))
            click.echo(" | ".join(table_rows[-1]))
    if not (names or cpu_time) and scale == 1:
        header = [
            "Estimator",
            "Rows x columns",
            "scikit-learn",
            "nearkin",
            f"Ratio (target {_TARGET}x)",
        ]
        machine = report.describe_machine(["scikit-learn"], cpu.PATH.name, count_allowed_cores())
        report.write_section(PAGE, f"{machine}\n\n{report.format_table(header, table_rows)}")


if __name__ == "__main__":
    main()
