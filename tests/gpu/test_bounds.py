"""Each score is within the threshold for its row's distance, even under worst-case rounding."""

import cases
import numpy as np
import pytest
import torch

from nearkin.gpu import scan
from nearkin.gpu.bounds import ErrorBounds, bound_product_error
from nearkin.gpu.context import GpuContext
from nearkin.gpu.encoding import MIN_FLOAT16, Quantizer
from nearkin.gpu.gpu_engine import _create_quantizer
from nearkin.gpu.panel_distances import compute_panel_distances
from nearkin.search.metric_registry import parse_metric


def truncate_to_float32(values, exponents):
    """Round toward zero, to the last float32 bit of numbers with these exponents."""
    return np.ldexp(np.trunc(np.ldexp(values, 24 - exponents)), exponents - 24)


def compute_truncated_dots(queries, rows, block_size):
    """Multiply as a tensor core with no guard bits would, `block_size` products at a time."""
    sums = np.zeros((len(queries), len(rows), 1))
    for start in range(0, rows.shape[1], block_size):
        columns = slice(start, start + block_size)
        terms = np.concatenate([sums, queries[:, None, columns] * rows[None, :, columns]], axis=2)
        sums = truncate_to_float32(terms, np.frexp(np.abs(terms).max(axis=2, keepdims=True))[1])
        sums = sums.sum(axis=2, keepdims=True)
        sums = truncate_to_float32(sums, np.frexp(sums)[1])
    return sums[:, :, 0]


def compute_cpu_distances(X, Q, metric, p):
    distances, ids = cases.build_brute_force_engine(X, metric, p).find_nearest(Q, len(X), 1)
    return np.take_along_axis(distances, ids.argsort(axis=1), axis=1)


def encode_with_thresholds(X, Q, name, p):
    """Return both tables' codes, each pair's threshold at its CPU distance, and that distance."""
    context, metric = GpuContext("cuda"), parse_metric(name, p)
    row_values, query_values = context.to_device(X), context.to_device(Q)
    quantizer = _create_quantizer(X, row_values, metric)
    rows, queries = quantizer.encode_rows(row_values), quantizer.encode_queries(query_values)
    bounds = ErrorBounds(metric, X.shape[1], quantizer.scale)
    distances = [
        quantizer.to_device_distances(query_values, context.to_device(radii), np.inf)
        for radii in compute_cpu_distances(X, Q, name, p).T
    ]
    thresholds = [bounds.compute_thresholds(queries, radii) for radii in distances]
    return rows, queries, torch.stack(thresholds, 1).cpu().numpy(), torch.stack(distances, 1).cpu()


def make_rounding_worst_case(feature_count):
    """Rows on either side of a float16 rounding boundary, which rounding separates."""
    midpoint = 1 + 2.0**-11
    X = np.vstack([np.zeros((33, feature_count)), np.full((30, feature_count), midpoint * 0.75)])
    X[-4:] = np.array([[1 + 1e-7], [2 + 2e-7], [2.0**-15], [2.0**-13]]) * midpoint
    return X, X[-4:] * (1 - 2e-7)


@pytest.mark.parametrize("table", ["normal", "outliers", "corners", "diagonal", "clusters", None])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize(("feature_count", "block_size"), [(3, 16), (300, 1), (1100, 16)])
def test_truncating_tensor_core_model_stays_within_thresholds(
    table, metric, feature_count, block_size
):
    X, Q = (
        cases.make_table(table, 40, feature_count)
        if table
        else make_rounding_worst_case(feature_count)
    )
    rows, queries, thresholds, _ = encode_with_thresholds(X, Q, metric, 2)
    x, q = (
        encoded.codes[: len(encoded.rows)].double().cpu().numpy() for encoded in (rows, queries)
    )
    assert ((x == 0) | (np.abs(x) >= MIN_FLOAT16)).all()
    squared_norms = rows.squared_norms[: len(X)].cpu().numpy()
    assert (
        (squared_norms - 2 * compute_truncated_dots(q, x, block_size)).astype(np.float32)
        <= thresholds
    ).all()


def test_device_product_error_is_within_half_of_bound(device):
    # One large product, and then many that lie just below its last bit.
    X = np.full((256, 1024), 1.0 - 2.0**-11)
    X[:, 0] = 2.0**11 * np.linspace(1.42, 2, 256).astype(np.float16)
    metric, rows = parse_metric("euclidean", 2), torch.tensor(X, device=device)
    encoded = Quantizer(torch.zeros_like(rows[:1]), metric).encode_rows(rows)
    encoded = encoded._replace(squared_norms=torch.zeros_like(encoded.squared_norms))
    dots = scan.compute_minimum_scores(encoded, encoded, metric, 16, 0).by_panel.cpu().numpy() / -2
    x = encoded.codes.double().cpu().numpy()
    exact = (x @ x.T).reshape(16, 16, 256).max(axis=1)
    assert (np.abs(dots - exact) <= bound_product_error(1024) / 2 * exact).all()


@pytest.mark.parametrize("table", ["normal", "outliers", "ties", "unequal spreads", "clusters"])
@pytest.mark.parametrize(("name", "p"), [*cases.METRICS, ("minkowski", 0.05), ("minkowski", 40)])
def test_kernel_scores_and_distances_are_within_bounds(table, name, p):
    X, Q = cases.make_table(table, 30, 9)
    rows, queries, thresholds, exact = encode_with_thresholds(X, Q, name, p)
    metric, device = parse_metric(name, p), rows.rows.device
    scores = scan.compute_minimum_scores(queries, rows, metric, 1, 0).by_panel
    assert (scores.T.cpu().numpy() <= thresholds).all()

    query_indices = torch.arange(len(Q), device=device)
    distances = compute_panel_distances(
        queries.rows, rows.rows, query_indices, query_indices * 0, 32, metric
    )[:, :30].cpu()
    inflate = ErrorBounds(metric, 9, 1).inflate_distances
    if (
        name == "inner_product"
    ):  # A query of zeros has no unit of distance, and gets the distance 1.
        exact[~Q.any(axis=1)] = 1
    assert ((distances <= inflate(exact)) & (exact <= inflate(distances))).all()
