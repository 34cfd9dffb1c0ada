"""Product codes meet the bounds that their module states, in float64 arithmetic."""

import math

import numpy as np
import pytest
from cases import METRICS, TABLES, assert_exact, make_table, select_scan
from scipy.linalg import hadamard

from nearkin.engines import scan_layout
from nearkin.engines.scan_layout import build_quantized_tree
from nearkin.kernels import product_codes
from nearkin.kernels.bounding_norm import select_bounding_norm
from nearkin.kernels.cpu import PATH
from nearkin.kernels.distance import EUCLIDEAN, Metric
from nearkin.kernels.microkernel import PANEL_WORDS
from nearkin.kernels.scalar_quantizer import ORIGIN


@pytest.fixture
def always_rotate(monkeypatch):
    monkeypatch.setattr(scan_layout, "_is_rotation_useful", lambda *_: True)


def rotate_vectors(vectors):
    """The reference implementation of the rotation."""
    vectors, length = vectors.copy(), vectors.shape[1]
    for first in range(0, length, 8):
        signs = product_codes._SIGNS[first & 511 :][:8]
        vectors[:, first : first + 8] = vectors[:, first : first + 8] * signs @ hadamard(8)
    for first in range(length // 8):
        signs, columns = product_codes._SIGNS[5 * first & 511 :][:8], np.s_[first :: length // 8]
        vectors[:, columns] = vectors[:, columns] * signs @ hadamard(8) / 8
    return vectors


def decode_rows(codes, row_count, code_bits):
    words = codes.panels.reshape(len(codes.panels), -1, PANEL_WORDS).transpose(0, 2, 1)
    words = words.reshape(-1, codes.step_count)[:row_count].copy()
    if code_bits == 16:
        return words.view(np.int16).astype(float)
    return words.view(np.int8) if PATH.has_signed_rows else words.view(np.uint8) - codes.max_code


@pytest.mark.parametrize("table", [table for table in TABLES if table != "outliers"])
@pytest.mark.parametrize("column_count", [1, 13, 70, 1100])
@pytest.mark.parametrize(("code_bits", "is_rotated"), [(8, False), (8, True), (16, False)])
def test_codes_meet_their_error_and_norm_bounds(
    table, column_count, code_bits, is_rotated, monkeypatch
):
    monkeypatch.setattr(scan_layout, "_is_rotation_useful", lambda *_: is_rotated)
    X = make_table(table, 43, column_count)[0]
    norm = select_bounding_norm(Metric(EUCLIDEAN, 2.0), column_count)
    tree = build_quantized_tree(X, norm, len(X), code_bits, 1)
    quantizer, origin = tree.quantizers[0], tree.bounds[0, ORIGIN]
    offsets = (np.pad(X, [(0, 0), (0, len(origin) - column_count)]) - origin) * quantizer["scale"]
    squares = np.square(offsets).sum(axis=1)
    offsets = rotate_vectors(offsets) if is_rotated else offsets
    np.testing.assert_allclose(np.square(offsets).sum(axis=1), squares, rtol=1e-12)

    steps, norms = (
        terms[: len(X)].astype(float) for terms in (tree.codes.scales, tree.codes.norms)
    )
    decoded = decode_rows(tree.codes, len(X), code_bits) * steps[:, None]
    errors = np.linalg.norm(offsets[:, : decoded.shape[1]] - decoded, axis=1)
    assert (errors <= quantizer["max_error"] * steps + product_codes.MIN_NORM).all()
    assert (np.linalg.norm(decoded, axis=1) <= quantizer["max_norm"] * steps * (1 + 1e-6)).all()
    has_code = steps > 0
    min_squares = np.minimum(squares, np.square(decoded).sum(axis=1))
    assert (norms <= min_squares - errors**2)[has_code].all()
    # The bound is also tight: rounding moves each column by at most half a step.
    assert quantizer["max_error"] < math.sqrt(len(origin)) / 2 + 1


@pytest.mark.usefixtures("always_rotate")
@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("metric", [METRICS[0], METRICS[2], METRICS[5]])
def test_rotated_scan_is_exact(table, metric):
    for column_count, leaf_size in (5, None), (50, 200), (531, None):
        assert_exact(*make_table(table, 500, column_count), 7, *metric, select_scan(leaf_size))
