"""How many lesions a mask holds, and how large they are."""

import math

import numpy as np

from tumorboard.scans.scan import Grid
from tumorboard.schema import Record

_FEW_POINTS = 200


class Lesions(Record):
    count: int
    """Connected components; voxels that touch at a corner are connected."""
    voxels: int
    volume_ml: float | None = None
    area_mm2: float | None = None
    longest_diameter_mm: float | None = None
    """The greatest distance between two voxel centres of one lesion, in any direction."""
    longest_diameter_px: float | None = None
    """The same in pixels, given only where the spacing is unknown."""


def measure_lesions(mask: np.ndarray, grid: Grid) -> Lesions:
    from scipy import ndimage

    mask = np.asarray(mask, bool)
    mask = mask[bounding_box(mask)]
    spacing = np.array(grid.spacing or (1.0,) * mask.ndim)
    components, count = ndimage.label(mask, np.ones((3,) * mask.ndim))
    boxes = ndimage.find_objects(components)
    extents = np.array([[side.stop - side.start - 1 for side in box] for box in boxes])
    diagonals = np.linalg.norm(extents.reshape(count, mask.ndim) * spacing, axis=1)
    longest = 0.0
    for index in np.argsort(-diagonals):
        if diagonals[index] <= longest:  # no lesion is longer than its box
            break
        longest = max(longest, _diameter(components[boxes[index]] == index + 1, spacing))

    voxels = int(np.count_nonzero(mask))
    if grid.spacing is None:
        return Lesions(count=count, voxels=voxels, longest_diameter_px=longest)
    size = voxels * math.prod(grid.spacing)
    return Lesions(
        count=count,
        voxels=voxels,
        volume_ml=size / 1000 if mask.ndim == 3 else None,
        area_mm2=size if mask.ndim == 2 else None,
        longest_diameter_mm=longest,
    )


def bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """That of an empty mask is its first voxel."""
    axes = set(range(mask.ndim))
    used = (np.flatnonzero(mask.any(tuple(axes - {axis}))) for axis in range(mask.ndim))
    return tuple(slice(one[0], one[-1] + 1) if len(one) else slice(1) for one in used)


def _diameter(lesion: np.ndarray, spacing: np.ndarray) -> float:
    from scipy.spatial import ConvexHull
    from scipy.spatial.distance import pdist

    points = np.argwhere(_line_ends(lesion)) * spacing
    if len(points) > _FEW_POINTS:
        points = points[ConvexHull(points, qhull_options="QJ").vertices]  # QJ: it may be flat
    return float(pdist(points).max(initial=0))


def _line_ends(lesion: np.ndarray) -> np.ndarray:
    """The voxels that are first or last on their line along every axis, as hull corners are."""
    ends = lesion.copy()
    for axis, length in enumerate(lesion.shape):
        first = lesion.argmax(axis, keepdims=True)
        last = length - 1 - np.flip(lesion, axis).argmax(axis, keepdims=True)
        on_axis = np.zeros_like(lesion)
        np.put_along_axis(on_axis, np.concatenate([first, last], axis), True, axis)
        ends &= on_axis
    return ends
