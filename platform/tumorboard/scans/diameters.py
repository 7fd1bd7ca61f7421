"""A lesion's longest diameter in one slice, and the longest at right angles to it."""

import numpy as np

_SAMPLES_PER_PIXEL = 4
_MOST_SAMPLES = 400
_HALF_STEPS = np.array([[-0.5, 0], [0.5, 0], [0, -0.5], [0, 0.5]])


def widest_slice(slices: np.ndarray, spacing: np.ndarray) -> tuple[int, np.ndarray]:
    """Which of (slices, rows, columns) has the longest diameter, and the indices of its ends."""
    import cv2
    from scipy.spatial.distance import cdist

    best = (0.0, 0, np.zeros((2, 2)))
    # Of slices that are as wide as each other, the largest is met first and kept.
    for index in np.argsort(-slices.sum((1, 2)), kind="stable"):
        if not slices[index].any():
            break
        hull = cv2.convexHull(np.argwhere(slices[index]).astype(np.int32)).reshape(-1, 1, 2)
        edge = (hull + _HALF_STEPS).reshape(-1, 2)
        lengths = cdist(edge * spacing, edge * spacing)
        if lengths.max() > best[0] + 1e-6:
            best = lengths.max(), int(index), edge[[*divmod(int(lengths.argmax()), len(edge))]]
    return best[1:]


def perpendicular(lesion: np.ndarray, ends: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The ends of the longest line from edge to edge that is at right angles to `ends`."""
    from scipy.ndimage import map_coordinates

    start, end = ends * spacing
    length = float(np.linalg.norm(end - start))
    along = (end - start) / length
    across = np.array([-along[1], along[0]])
    reach = (np.argwhere(lesion) * spacing - start) @ across
    low, high = reach.min() - spacing.max(), reach.max() + spacing.max()
    step = max(spacing.min() / _SAMPLES_PER_PIXEL, length / _MOST_SAMPLES)
    lines, offsets = np.arange(step / 2, length, step), np.arange(low, high, step)
    points = (start + lines[:, None, None] * along + offsets[:, None] * across) / spacing
    shares = map_coordinates(lesion, points.transpose(2, 0, 1), float, 1, "grid-constant")
    inside = shares >= min(0.5, shares.max())
    first, last = inside.argmax(1), len(offsets) - 1 - inside[:, ::-1].argmax(1)
    widths = np.where(inside.any(1), last - first, -1)
    widest = np.flatnonzero(widths == widths.max())
    line = widest[len(widest) // 2]
    margin = across * step / 2 / spacing  # the edge lies between two samples
    return np.stack([points[line, first[line]] - margin, points[line, last[line]] + margin])
