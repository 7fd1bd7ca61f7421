"""The lesion-wise Dice and HD95 of BraTS 2023, in which every lesion counts alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

import numpy as np

from tumorboard.scans.lesions import bounding_box

UNMATCHED_HD95 = 374.0
"""The diagonal of a BraTS volume in millimetres: the distance for a missed or stray lesion."""
LEAST_VOLUME = 50.0
_DILATIONS = 3


@dataclass(frozen=True)
class LesionScores:
    dice: float
    hd95: float | None
    """None where distances were not asked for."""
    found: int
    missed: int
    stray: int


def score_lesions(
    predicted: np.ndarray,
    truth: np.ndarray,
    spacing: Sequence[float] | None,
    *,
    dilations: int = _DILATIONS,
    least_volume: float = LEAST_VOLUME,
    distances: bool = True,
) -> LesionScores:
    """Scores two boolean masks of one region. The defaults are those of BraTS for gliomas.

    True parts that meet after `dilations` are one lesion, and own each predicted part that
    reaches the dilated lesion. Lesions of `least_volume` mm³ or less are not scored, and a part
    that they own is not stray. With nothing to score, Dice is 1 and HD95 is 0.
    """
    from scipy import ndimage

    if predicted.shape != truth.shape:
        raise ValueError(f"the masks have different shapes: {predicted.shape} and {truth.shape}")
    spacing = (1.0,) * truth.ndim if spacing is None else tuple(map(float, spacing))
    box = _padded_box(predicted | truth, dilations)
    predicted, truth = predicted[box], truth[box]
    touching = np.ones((3,) * truth.ndim)
    parts, count = ndimage.label(predicted, touching)
    sizes = np.bincount(parts[predicted], minlength=count + 1)
    part_boxes = ndimage.find_objects(parts) if distances and count else []

    near = _padded_box(truth, dilations)
    zones = lesion_zones(truth[near], dilations)
    dice, hd95, owned, found = [], [], set(), 0
    for number, place in enumerate(ndimage.find_objects(zones), 1):
        zone, there = zones[place] == number, parts[near][place]
        lesion = zone & truth[near][place]
        own = np.unique(there[zone & (there > 0)])
        owned.update(own.tolist())
        if (size := np.count_nonzero(lesion)) * np.prod(spacing) <= least_volume:
            continue
        found += bool(own.size)
        dice.append(2 * np.count_nonzero(there[lesion]) / (size + sizes[own].sum()))
        if distances and own.size:
            pieces = [(parts[part_boxes[n - 1]] == n, _corner(part_boxes[n - 1])) for n in own]
            hd95.append(_hd95(pieces, [(lesion, _corner(near) + _corner(place))], spacing))

    stray = count - len(owned)
    if not (scored := len(dice) + stray):
        return LesionScores(1.0, 0.0 if distances else None, 0, 0, 0)
    distance = (sum(hd95) + (scored - found) * UNMATCHED_HD95) / scored if distances else None
    return LesionScores(float(sum(dice) / scored), distance, found, len(dice) - found, stray)


def lesion_zones(truth: np.ndarray, dilations: int = _DILATIONS) -> np.ndarray:
    """Each true lesion's number, on it and on the margin in which it owns predicted parts."""
    from scipy import ndimage

    return ndimage.label(_dilated(truth, dilations), np.ones((3,) * truth.ndim))[0]


def _padded_box(mask: np.ndarray, margin: int) -> tuple[slice, ...]:
    if not mask.any():
        return (slice(0, 1),) * mask.ndim
    return tuple(slice(max(s.start - margin, 0), s.stop + margin) for s in bounding_box(mask))


def _corner(box: tuple[slice, ...]) -> np.ndarray:
    return np.array([side.start for side in box])


def _dilated(mask: np.ndarray, times: int) -> np.ndarray:
    """By the 18 neighbours, as a square in each plane: many times faster than SciPy's dilation."""
    for _ in range(times):
        before, mask = mask, mask.copy()
        for plane in combinations(range(mask.ndim), 2):
            square = before.copy()
            for axis in plane:
                along = square.swapaxes(0, axis)
                along[1:] |= along[:-1]
                along[:-1] |= along[1:]
            mask |= square
    return mask


_Pieces = Sequence[tuple[np.ndarray, np.ndarray]]
"""Masks that do not touch, each with the index of its first voxel."""


def _hd95(one: _Pieces, other: _Pieces, spacing: tuple[float, ...]) -> float:
    """Unlike the plain HD95, BraTS measures between surface elements and weighs them by area."""
    from scipy.spatial import KDTree

    surfaces = [_surface(pieces, spacing) for pieces in (one, other)]
    percentiles = []
    for (points, areas), (to, _) in (surfaces, surfaces[::-1]):
        lengths, _ = KDTree(to, balanced_tree=False, compact_nodes=False).query(points)
        percentiles.append(np.percentile(lengths, 95, method="inverted_cdf", weights=areas))
    return float(max(percentiles))


def _surface(pieces: _Pieces, spacing: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The voxel corners that lie on the surface, in millimetres, and the area at each."""
    points, areas = [], []
    for mask, corner in pieces:
        # A bit for each of the voxels that meet at a corner.
        codes = np.pad(mask, 1).astype(np.uint8)
        for axis in range(mask.ndim):
            along = codes.swapaxes(0, axis)
            codes = (along[:-1] | along[1:] << 2**axis).swapaxes(0, axis)
        table = _areas(spacing)
        places = np.nonzero((codes > 0) & (codes < len(table) - 1))
        points.append((np.transpose(places) + corner) * spacing)
        areas.append(table[codes[places]])
    return np.concatenate(points), np.concatenate(areas)


@lru_cache(64)
def _areas(spacing: tuple[float, ...]) -> np.ndarray:
    """The area of the surface, or in a slice the length of the outline, for each corner's code."""
    from skimage.measure import find_contours, marching_cubes, mesh_surface_area

    voxels = 2 ** len(spacing)
    areas = np.zeros(2**voxels)
    for code in range(1, len(areas) - 1):
        cell = (code >> np.arange(voxels) & 1).reshape((2,) * len(spacing), order="F")
        if len(spacing) == 2:
            areas[code] = sum(np.hypot(*(b - a) * spacing) for a, b in find_contours(cell, 0.5))
        else:
            fewer = cell if cell.sum() <= voxels / 2 else 1 - cell
            mesh = marching_cubes(fewer, 0.5, spacing=spacing, method="lorensen")
            areas[code] = mesh_surface_area(*mesh[:2])
    return areas
