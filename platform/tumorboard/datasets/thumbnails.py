"""Small grey copies of scans, and the measures by which two are compared.

Stored signatures are computed from these, so a change here changes the bundle format.
"""

from functools import cache
from itertools import permutations, product

import cv2
import numpy as np
from scipy.fft import dctn

_SIDE = {2: 48, 3: 16}
_FREQUENCIES = {2: 24, 3: 10}
_LUMA = (0.299, 0.587, 0.114)


def make_thumbnail(array: np.ndarray) -> np.ndarray:
    """(channels, *shape) to a square or cube of bytes that spans 0 to 255."""
    dimensions = array.ndim - 1
    return grey(array, (_SIDE[dimensions],) * dimensions)


def grey(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(channels, *any shape) to bytes of the given shape that span 0 to 255."""
    channels = np.array([_shrunk(channel, shape) for channel in array], dtype=np.float64)
    # A colour picture then matches its own conversion to grey.
    is_colour = array.ndim == 3 and len(array) == 3
    small = np.average(channels, axis=0, weights=_LUMA if is_colour else None)
    span = np.ptp(small)
    return np.rint((small - small.min()) * (255 / span if span else 0)).astype(np.uint8)


def _shrunk(channel: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if channel.ndim == 2:
        return _resized(channel, *shape)
    planes = np.stack([_resized(plane, *shape[1:]).ravel() for plane in channel])
    return _resized(planes, shape[0], planes.shape[1]).reshape(shape)


def _resized(plane: np.ndarray, rows: int, columns: int) -> np.ndarray:
    plane = np.ascontiguousarray(plane, dtype=np.float32)
    return cv2.resize(plane, (columns, rows), interpolation=cv2.INTER_AREA)


def orientations(thumbnail: np.ndarray) -> list[np.ndarray]:
    """Every flip and quarter turn, 8 of a square and 48 of a cube. The first is unchanged."""
    return [
        thumbnail.transpose(order)[*(slice(None, None, step) for step in steps)]
        for order in permutations(range(thumbnail.ndim))
        for steps in product((1, -1), repeat=thumbnail.ndim)
    ]


def is_distinctive(thumbnail: np.ndarray) -> bool:
    """False for a nearly empty scan: a speck on black looks alike in every patient."""
    standing_out = np.abs(thumbnail - np.median(thumbnail)) > 8
    return bool(standing_out.mean() >= 0.02)


def detail(thumbnail: np.ndarray) -> np.ndarray:
    """A unit vector of cosine coefficients, each weighted by its frequency.

    All heads share a coarse shape, so plain correlation is high between different patients. The
    weighting leaves edges and folds, which only the same anatomy shares.
    """
    weights = _frequency_weights(thumbnail.ndim)
    lowest = tuple(slice(size) for size in weights.shape)
    vector = (dctn(thumbnail.astype(np.float64), norm="ortho")[lowest] * weights).ravel()
    return vector / max(float(np.linalg.norm(vector)), 1e-9)


def detail_shape(dimensions: int) -> tuple[int, ...]:
    """How the numbers of `detail` are arranged: by their frequency along each axis."""
    return (_FREQUENCIES[dimensions],) * dimensions


@cache
def _frequency_weights(dimensions: int) -> np.ndarray:
    return np.linalg.norm(np.indices(detail_shape(dimensions)), axis=0)


def largest_difference(first: np.ndarray, second: np.ndarray) -> float:
    """The worst local mismatch, as a share of the grey range, at equal brightness and contrast."""
    a, b = first - first.mean(), second - second.mean()
    return float(np.abs(a / a.std() - b / b.std()).max() * (a.std() + b.std()) / 2 / 255)
