"""Describes square RGB images by their shape, color and texture.

Histograms are square-rooted, so that their Euclidean distance is the Hellinger distance. Every
operation treats each image separately, so a result is bit-identical in any batch.
"""

from functools import cache

import numpy as np

from nearkin.array_types import AnyArray

GRID_SIDE = 7
_ORIENTATION_COUNT = 12
_COLOR_LEVELS = 5  # Per channel, in the color histogram.
_CHROMA_GRID_SIDE = 4
_TEXTURE_RADII = (1, 2)
_PATTERN_COUNT = 59
# Luma, and two opponent colors, from RGB in [0, 255].
_COLOR_TRANSFORM = np.array([[0.299, 0.587, 0.114], [1, -1, 0], [0.5, 0.5, -1]], np.float32) / 255
FEATURE_COUNT = (
    _ORIENTATION_COUNT * (GRID_SIDE**2 + 2**2)
    + (2 * GRID_SIDE) ** 2
    + 2 * _CHROMA_GRID_SIDE**2
    + _COLOR_LEVELS**3
    + _PATTERN_COUNT * len(_TEXTURE_RADII)
)


def describe_images(pixels: AnyArray) -> AnyArray:
    """Return a float32 row for each image of `pixels[image, y, x, channel]`."""
    image_count, side = pixels.shape[:2]
    planes = _COLOR_TRANSFORM @ pixels.reshape(image_count, -1, 3).astype(np.float32).mT
    planes = planes.reshape(image_count, 3, side, side)
    luma = planes[:, 0]
    orientations = split_by_orientation(*compute_gradients(luma), _ORIENTATION_COUNT)
    gradients = pool_cells(orientations, GRID_SIDE)
    blocks = (  # Before its weight, each block has a norm of at most about 1.
        1.0 * _normalize_locally(gradients) / GRID_SIDE,
        0.5 * compute_hellinger(pool_cells(gradients, 2)),
        0.7 * pool_cells(luma, 2 * GRID_SIDE) / (2 * GRID_SIDE),
        1.0 * pool_cells(planes[:, 1:], _CHROMA_GRID_SIDE) / _CHROMA_GRID_SIDE,
        0.5 * compute_hellinger(_compute_color_histograms(pixels)),
        *(0.6 * compute_hellinger(_compute_texture_histograms(luma, r)) for r in _TEXTURE_RADII),
    )
    return np.hstack([block.reshape(image_count, -1) for block in blocks])


def compute_gradients(images: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return the horizontal and vertical central differences."""
    vertical, horizontal = np.gradient(images, axis=(-2, -1))
    return horizontal, vertical


def split_by_orientation(horizontal: AnyArray, vertical: AnyArray, bin_count: int) -> AnyArray:
    """Divide each vector's length between its two nearest directions: `[image, bin, y, x]`."""
    image_count, height, width = horizontal.shape
    lengths = np.sqrt(horizontal * horizontal + vertical * vertical)
    positions = np.arctan2(vertical, horizontal) * np.float32(bin_count / (2 * np.pi))
    lower_bins = np.floor(positions)
    upper_lengths = lengths * (positions - lower_bins)
    maps = np.zeros((image_count, bin_count, height, width), np.float32)
    area = height * width
    offsets = np.arange(area).reshape(height, width)
    offsets = offsets + (np.arange(image_count) * bin_count * area)[:, None, None]
    bin_offsets, bins = np.arange(bin_count) * area, lower_bins.astype(np.intp)
    maps.ravel()[offsets + bin_offsets[bins]] = lengths - upper_lengths  # Negative bins wrap.
    maps.ravel()[offsets + bin_offsets[bins + 1]] = upper_lengths
    return maps


@cache
def create_pooling_matrix(cell_count: int, length: int) -> AnyArray:
    """Return triangular windows that average `length` samples into `cell_count` cells."""
    cell_length = length / cell_count
    centers = (np.arange(cell_count) + 0.5) * cell_length - 0.5
    weights = np.maximum(1 - abs(np.arange(length) - centers[:, None]) / max(cell_length, 1), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def pool_cells(maps: AnyArray, grid_side: int) -> AnyArray:
    """Average the last two axes into a square grid, with bilinear weights."""
    height, width = maps.shape[-2:]
    rows, columns = (
        create_pooling_matrix(grid_side, height),
        create_pooling_matrix(grid_side, width),
    )
    return rows @ maps @ columns.T


def compute_hellinger(histograms: AnyArray) -> AnyArray:
    """Return the square roots of the fractions in each of `histograms[image, ...]`."""
    counts = histograms.reshape(len(histograms), -1).astype(np.float32)
    return np.sqrt(counts / (counts.sum(axis=1, keepdims=True) + np.float32(1e-3)))


def _normalize_locally(gradients: AnyArray) -> AnyArray:
    """Divide each cell by the contrast around it, as in a histogram of oriented gradients."""
    contrast = gradients.sum(axis=1, keepdims=True)
    overall = pool_cells(contrast, 1)
    return np.sqrt(gradients / (0.5 * (contrast + overall) + np.float32(2e-3)))


def _compute_color_histograms(pixels: AnyArray) -> AnyArray:
    """Count colors in a fine grid and pool it, so that a small change moves little weight."""
    levels = (pixels >> 4).astype(np.uint16)
    counts = _count_codes(levels[..., 0] << 8 | levels[..., 1] << 4 | levels[..., 2], 16**3)
    pooling = create_pooling_matrix(_COLOR_LEVELS, 16)
    counts = pooling @ counts.reshape(len(pixels), 16, 16 * 16)
    return pool_cells(counts.reshape(len(pixels), _COLOR_LEVELS, 16, 16), _COLOR_LEVELS)


@cache
def _get_uniform_pattern_codes() -> AnyArray:
    """Number the 58 bytes with at most two circular bit transitions. The others map to 0."""
    patterns = np.arange(256, dtype=np.uint8)
    is_uniform = np.bitwise_count(patterns ^ (patterns << 1 | patterns >> 7)) <= 2
    return np.cumsum(is_uniform) * is_uniform


def _compute_texture_histograms(luma: AnyArray, radius: int) -> AnyArray:
    """Count the uniform local binary patterns, which do not depend on position."""
    inner = luma.shape[1] - 2 * radius
    # The margin keeps compression noise in flat regions from forming patterns.
    thresholds = luma[:, radius:-radius, radius:-radius] + np.float32(3.5 / 255)
    patterns = np.zeros(thresholds.shape, np.uint8)
    for row, column in ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0)):
        patterns += patterns
        patterns += luma[:, row * radius :, column * radius :][:, :inner, :inner] > thresholds
    return _count_codes(_get_uniform_pattern_codes()[patterns], _PATTERN_COUNT)


def _count_codes(codes: AnyArray, code_count: int) -> AnyArray:
    indices = codes.reshape(len(codes), -1) + code_count * np.arange(len(codes))[:, None]
    counts = np.bincount(indices.ravel(), minlength=code_count * len(codes))
    return counts.reshape(len(codes), code_count).astype(np.float32)
