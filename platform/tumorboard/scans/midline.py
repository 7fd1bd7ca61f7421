"""The plane between the hemispheres, found as the plane about which a head is most symmetric."""

import numpy as np

from tumorboard.scans.scan import Grid

Plane = tuple[float, float, float, float]
"""Its dot product with (R, A, S, 1) is the distance to the patient's right of it, in mm."""

_VOXEL_MM = 4
_POINTS = 3000
_NARROWEST_HEAD_MM = 80
_LEAST_CORRELATION = 0.6
_MOST_FILLED = 0.9


def find_midline(volume: np.ndarray, grid: Grid) -> Plane | None:
    """None unless the volume has a place in the world, and shows a head from side to side."""
    if grid.affine is None or grid.spacing is None or volume.ndim != 3:
        return None
    from scipy import ndimage, optimize

    steps = np.maximum(1, np.round(_VOXEL_MM / np.array(grid.spacing))).astype(int)
    small = volume[:: steps[0], :: steps[1], :: steps[2]].astype(np.float32)
    affine = grid.affine @ np.diag([*steps, 1])
    # Clipped low, so that the head's outline counts for more than a bright lesion.
    small = np.minimum(small, small.mean()) - small.min()
    head = small > small.max() / 2
    if not head.any() or head.mean() > _MOST_FILLED:
        return None
    inside = np.argwhere(head) @ affine[:3, :3].T + affine[:3, 3]
    if np.ptp(inside[:, 0]) < _NARROWEST_HEAD_MM:
        return None
    centre = inside.mean(0)
    small = ndimage.gaussian_filter(small, 1)
    indices = np.random.default_rng(0).integers(0, small.shape, (_POINTS, 3))
    values, points = small[tuple(indices.T)], indices @ affine[:3, :3].T + affine[:3, 3]
    to_index = np.linalg.inv(affine)

    def plane(shift_and_tilts: np.ndarray) -> np.ndarray:
        normal = np.array([100, *shift_and_tilts[1:]])  # tilts are in mm for each 100 mm
        normal /= np.linalg.norm(normal)
        return np.append(normal, -normal @ centre - shift_and_tilts[0])

    def mirrored(shift_and_tilts: np.ndarray) -> np.ndarray:
        normal, offset = np.split(plane(shift_and_tilts), [3])
        opposite = points - 2 * (points @ normal + offset)[:, None] * normal
        where = opposite @ to_index[:3, :3].T + to_index[:3, 3]
        return ndimage.map_coordinates(small, where.T, float, order=1, mode="nearest")

    fit = optimize.least_squares(lambda guess: mirrored(guess) - values, np.zeros(3), max_nfev=20)
    if not np.corrcoef(values, mirrored(fit.x))[0, 1] >= _LEAST_CORRELATION:
        return None
    return tuple(plane(fit.x).tolist())
