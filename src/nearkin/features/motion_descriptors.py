"""Describes the motion in a sequence of grayscale frames.

The subject is what differs from the median frame. A window follows it, so that its position and
size hardly count. Most features are the same for a mirrored video, so an action matches itself in
the other direction. The trajectory and the flow over time keep the direction, for the cases where
it is the class.
"""

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.features.batch_extractor import concatenate_blocks
from nearkin.features.image_descriptors import (
    compute_gradients,
    compute_hellinger,
    create_pooling_matrix,
    pool_cells,
    split_by_orientation,
)

_WINDOW_SIDE = 32
# The window's half width, in standard deviations of the subject's position.
_WINDOW_DEVIATIONS = 2.2
_MAP_SIDE = 12
_FLOW_GRID_SIDE = 5
_LOCATION_GRID_SIDE = 4
_DIRECTION_COUNT = 8
_SEGMENT_COUNT = 4
# Smaller changes in brightness are sensor or compression noise.
_NOISE_LEVEL = 0.04
_EPSILON = np.float32(1e-6)
# For each direction bin, the bin of its mirror image.
_MIRRORED_DIRECTIONS = (_DIRECTION_COUNT // 2 - np.arange(_DIRECTION_COUNT)) % _DIRECTION_COUNT

FEATURE_COUNT = (
    4 * _MAP_SIDE**2
    + 3 * _DIRECTION_COUNT * _FLOW_GRID_SIDE * (_FLOW_GRID_SIDE + 1)
    + 4
    + _SEGMENT_COUNT * (_DIRECTION_COUNT + 2)
    + _LOCATION_GRID_SIDE**2
)


def describe_motion(frames: AnyArray, times: AnyArray) -> AnyArray:
    """Return the features of `frames[frame, y, x]`, which have float32 values from 0 to 1."""
    if len(frames) == 1:
        frames, times = np.repeat(frames, 2, axis=0), np.arange(2.0)
    intervals = np.diff(times)
    # The first frame of each pair that has no gap. A long video is sampled in separate clips.
    firsts = np.flatnonzero(intervals < 2.5 * intervals.min())
    foreground = _suppress_noise(abs(frames - np.median(frames, axis=0)))
    centers, radius = _track_subject(foreground)
    rows, columns = (
        _create_windows(centers[:, axis], radius, frames.shape[1 + axis]) for axis in (0, 1)
    )

    def crop(images: AnyArray, indices: AnyArray | slice) -> AnyArray:
        return rows[indices] @ images @ columns[indices].mT

    silhouettes = crop(foreground, slice(None))
    subject = crop(frames, slice(None))
    before, after = subject[firsts], crop(frames[firsts + 1], firsts)
    flow = _compute_flow(before, after)  # In a fixed window, and then relative to the subject.
    relative_flow = _compute_flow(before, subject[firsts + 1])
    shapes = split_by_orientation(*compute_gradients(silhouettes), _DIRECTION_COUNT)
    maps = [
        silhouettes.mean(axis=0),
        silhouettes.std(axis=0),
        abs(after - before).mean(axis=0),
        abs(subject[firsts + 1] - before).mean(axis=0),
    ]
    pooled_maps = pool_cells(np.stack(maps), _MAP_SIDE)
    velocities = (centers[firsts + 1] - centers[firsts]) / radius / intervals[firsts, None]
    segments = create_pooling_matrix(_SEGMENT_COUNT, len(firsts))
    trajectory = create_pooling_matrix(_SEGMENT_COUNT, len(centers)) @ centers
    return concatenate_blocks(
        (0.5, _fold_mirror(compute_hellinger(pooled_maps).reshape(pooled_maps.shape), slice(None))),
        (1.0, _describe_directions(flow)),
        (1.0, _describe_directions(relative_flow)),
        (1.0, _describe_directions(shapes)),
        (0.3, np.log1p([abs(np.median(velocities, axis=0)), np.median(abs(velocities), axis=0)])),
        (0.4, compute_hellinger((segments @ flow.sum(axis=(2, 3)))[None])),
        (0.05, np.arcsinh((trajectory - trajectory.mean(axis=0)) / radius)),
        (0.2, np.sqrt(pool_cells(foreground.mean(axis=0), _LOCATION_GRID_SIDE))),
    )


def _suppress_noise(differences: AnyArray) -> AnyArray:
    return np.maximum(differences - np.float32(_NOISE_LEVEL), 0)


def _track_subject(foreground: AnyArray) -> tuple[AnyArray, float]:
    """Return the window's center (y, x) in each frame, and its half width."""
    centers, variances = [], []
    for profiles in foreground.sum(axis=2) + _EPSILON, foreground.sum(axis=1) + _EPSILON:
        positions, masses = np.arange(profiles.shape[1]), profiles.sum(axis=1)
        frame_centers = profiles @ positions / masses
        mean_center = np.average(frame_centers, weights=masses)
        # A frame with little foreground has an unreliable center.
        prior_mass = 0.05 * masses.mean()
        frame_centers = (masses * frame_centers + prior_mass * mean_center) / (masses + prior_mass)
        centers.append(frame_centers)
        variances.append(
            (profiles * (positions - frame_centers[:, None]) ** 2).sum() / masses.sum()
        )
    return np.column_stack(centers), _WINDOW_DEVIATIONS * max(np.sqrt(max(variances)), 2)


def _create_windows(centers: AnyArray, radius: float, length: int) -> AnyArray:
    """Return, per frame, the matrix that resamples one axis to the window. Edges are extended."""
    positions = centers[:, None] + np.linspace(-radius, radius, _WINDOW_SIDE)
    distances = abs(positions.clip(0, length - 1)[:, :, None] - np.arange(length))
    distances = distances.astype(np.float32)
    weights = np.maximum(1 - distances / np.float32(max(2 * radius / _WINDOW_SIDE, 1)), 0)
    return weights / weights.sum(axis=2, keepdims=True)


def _compute_flow(before: AnyArray, after: AnyArray) -> AnyArray:
    """Split each change in brightness by its normal flow direction: `[pair, bin, y, x]`."""
    horizontal, vertical = compute_gradients(before + after)
    change = before - after
    scale = np.copysign(_suppress_noise(2 * abs(change)), change)
    scale /= np.sqrt(horizontal**2 + vertical**2) + np.float32(_NOISE_LEVEL)
    return split_by_orientation(horizontal * scale, vertical * scale, _DIRECTION_COUNT)


def _describe_directions(direction_maps: AnyArray) -> AnyArray:
    histograms = pool_cells(direction_maps.mean(axis=0), _FLOW_GRID_SIDE)
    roots = compute_hellinger(histograms[None]).reshape(histograms.shape)
    return _fold_mirror(roots, _MIRRORED_DIRECTIONS)


def _fold_mirror(maps: AnyArray, mirrored_bins: AnyArray | slice) -> AnyArray:
    """Return the sum of `maps[bin, y, x]` and its mirror image, and their absolute difference."""
    mirrored, half_width = maps[mirrored_bins, :, ::-1], (maps.shape[2] + 1) // 2
    return np.stack([maps + mirrored, abs(maps - mirrored)])[..., :half_width] / np.sqrt(2)
