"""From a slice's mask to closed polygons and back. Points are (row, column) of pixel centres."""

from collections.abc import Iterable

import numpy as np

from tumorboard.errors import LimitError

MAX_CROSSINGS = 2_000_000


def outline(mask: np.ndarray) -> list[np.ndarray]:
    """A polygon for each part. A channel of no width joins each hole to it, as DICOM asks."""
    from contourpy import contour_generator
    from scipy.spatial import KDTree

    padded = np.pad(mask, 1).T.astype(float)
    polygons = []
    for points, offsets in zip(
        *contour_generator(z=padded, fill_type="OuterOffset").filled(0.5, 2), strict=True
    ):
        outer, *holes = (_corners(ring[:-1] - 1) for ring in np.split(points, offsets[1:-1]))
        for hole in holes:
            distances, nearest = KDTree(outer).query(hole)
            start = distances.argmin()
            around = [*np.roll(hole, -start, 0), hole[start], outer[nearest[start]]]
            outer = np.insert(outer, nearest[start] + 1, around, 0)
        polygons.append(outer)
    return polygons


def fill(polygons: Iterable[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres lie inside an odd number of them, so one in another is a hole."""
    edges = np.concatenate([np.stack([one, np.roll(one, -1, 0)], 1) for one in polygons])
    first, stop = np.ceil(np.sort(edges[:, :, 0])).clip(0, shape[0]).astype(int).T
    counts = stop - first
    if counts.sum() > MAX_CROSSINGS:
        raise LimitError("a slice's contours are too intricate to be outlines. Export it again.")
    rows = np.arange(counts.sum()) + np.repeat(first - counts.cumsum() + counts, counts)
    (row, column), (end_row, end_column) = np.repeat(edges, counts, 0).transpose(1, 2, 0)
    crossings = column + (rows - row) / (end_row - row) * (end_column - column)
    changes = np.zeros((shape[0], shape[1] + 1), int)
    np.add.at(changes, (rows, np.ceil(crossings).clip(0, shape[1]).astype(int)), 1)
    return changes.cumsum(1)[:, :-1] % 2 == 1


def _corners(ring: np.ndarray) -> np.ndarray:
    steps = np.roll(ring, -1, 0) - ring
    return ring[(steps != np.roll(steps, 1, 0)).any(1)]
