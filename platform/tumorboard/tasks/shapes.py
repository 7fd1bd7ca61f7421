"""Operations on the shape of a mask."""

from collections.abc import Sequence

import numpy as np

from tumorboard.scans.lesions import bounding_box


def without_small_parts(mask: np.ndarray, least_share: float) -> np.ndarray:
    """Changes the mask in place."""
    from scipy import ndimage

    if mask.any():
        block = mask[bounding_box(mask)]
        parts, count = ndimage.label(block, np.ones((3,) * mask.ndim))
        if count > 1:
            sizes = np.bincount(parts.ravel())
            block[(sizes < least_share * sizes[1:].max())[parts]] = 0
    return mask


def hausdorff_95(one: np.ndarray, other: np.ndarray, spacing: Sequence[float] | None) -> float:
    """The larger of the two 95th percentiles of distance from one surface to the other."""
    from scipy.spatial import KDTree

    if not (one.any() and other.any()):
        return np.nan
    surfaces = [_surface(mask) * np.array(spacing or 1.0) for mask in (one, other)]
    both_ways = (KDTree(to).query(points)[0] for points, to in (surfaces, surfaces[::-1]))
    return float(max(np.percentile(distances, 95) for distances in both_ways))


def _surface(mask: np.ndarray) -> np.ndarray:
    from scipy import ndimage

    box = bounding_box(mask)
    edge = mask[box] & ~ndimage.binary_erosion(mask[box])
    return np.argwhere(edge) + np.array([side.start for side in box])
