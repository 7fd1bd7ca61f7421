"""Blobs in a picture, described so that flipping, turning and resizing it changes nothing."""

from dataclasses import dataclass
from math import ceil, floor

import cv2
import numpy as np

from tumorboard.datasets.thumbnails import grey

DESCRIPTOR_SIZE = 64
_PICTURE_SIDE = 96
_SMALLEST_BOX = 18  # cells of the thumbnail
_DETECTION_SHRINK = 1.5
_KEYPOINTS = 24
_SCALES = 1.2 * 2 ** (np.arange(6) / 3)
_HARMONICS = np.arange(7)
# Five rings of sixteen points, as complex numbers in units of the blob's scale.
_RINGS = np.outer(np.arange(1, 6), np.exp(2j * np.pi * np.arange(16) / 16))


@dataclass(frozen=True, eq=False)
class Keypoints:
    picture: np.ndarray
    """A small grey copy without its margins, in bytes."""
    frames: np.ndarray
    """(n, 2, 3): the affine map from each blob's own axes to the picture's x and y."""
    descriptors: np.ndarray
    """(n, DESCRIPTOR_SIZE): unit vectors in half precision, the strongest blob's first."""


def find_keypoints(array: np.ndarray, thumbnail: np.ndarray) -> Keypoints | None:
    """Of a (channels, rows, columns) array. None if it is a thin strip or has no blobs."""
    content = array[:, *_content_box(thumbnail, array.shape[1:])]
    shape = np.array(content.shape[1:])
    shape = np.rint(shape * _PICTURE_SIDE / np.sqrt(shape.prod())).astype(int)
    if shape.min() < _PICTURE_SIDE / 3:
        return None
    picture = grey(content, tuple(shape))
    zoom = 1 / _DETECTION_SHRINK
    small = cv2.resize(picture.astype(np.float32), None, None, zoom, zoom, cv2.INTER_AREA)
    levels = np.array([cv2.GaussianBlur(small, (0, 0), scale) for scale in _SCALES])
    level, y, x = _blobs(levels)
    if not len(level):
        return None
    scale = _SCALES[0] * (_SCALES[1] / _SCALES[0]) ** level
    descriptors, first_axis, second_axis = _describe(levels, level, x + 1j * y, scale)
    centre = x + 1j * y + (0.5 + 0.5j) * (1 - zoom)
    frames = np.column_stack([first_axis * scale, second_axis * scale, centre]) * _DETECTION_SHRINK
    return Keypoints(
        picture,
        np.stack([frames.real, frames.imag], axis=1, dtype=np.float32),
        descriptors.astype(np.float16),
    )


def _content_box(thumbnail: np.ndarray, shape: tuple[int, ...]) -> list[slice]:
    """Leaves out plain margins: first any padding, then the scan's own background."""
    inner, start = thumbnail, np.zeros(2, int)
    for _ in range(2):
        # The outermost cells are part margin and part content.
        core = inner[1:-1, 1:-1]
        least = np.ptp(core) // 10
        rows, columns = (np.flatnonzero(np.ptp(core, axis=axis) > least) for axis in (1, 0))
        if min(len(rows), len(columns)) < 4:
            break
        inner = core[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        start += (rows[0] + 1, columns[0] + 1)
    # Enlarging a small patch, such as the top of the skull, would enlarge its noise.
    grow = np.maximum(_SMALLEST_BOX - np.array(inner.shape), 0) / 2
    cell = np.divide(shape, thumbnail.shape)
    ends = zip((start - grow).clip(0) * cell, (start + inner.shape + grow) * cell, strict=True)
    return [slice(floor(first), ceil(last)) for first, last in ends]


def _blobs(levels: np.ndarray) -> np.ndarray:
    """The level, row and column of the strongest peaks of the Hessian's determinant."""
    _, rows, columns = levels.shape
    stacked = levels.reshape(-1, columns)
    xx, yy, xy = (cv2.Sobel(stacked, -1, *orders) for orders in ((2, 0), (0, 2), (1, 1)))
    response = (xx * yy - xy * xy).reshape(levels.shape)
    response *= (_SCALES**4).astype(np.float32)[:, None, None]
    nearby = cv2.dilate(response.reshape(-1, columns), np.ones((3, 3))).reshape(levels.shape)
    nearby = np.maximum(np.maximum(nearby[:-2], nearby[2:]), np.maximum(nearby[1:-1], 1))
    is_peak = (response[1:-1] >= nearby)[:, 2:-2, 2:-2]
    peaks = np.add(np.unravel_index(np.flatnonzero(is_peak), is_peak.shape), [[1], [2], [2]])
    # The middle of a picture is what a crop keeps.
    off_centre = (peaks[1] / rows - 0.5) ** 2 + (peaks[2] / columns - 0.5) ** 2
    peaks = peaks[:, np.argsort(-response[*peaks] * np.exp(-16 * off_centre))[:_KEYPOINTS]]
    # The top of a parabola through each peak and its two neighbours along each axis.
    step = np.eye(3, dtype=int)[:, :, None]
    after, before = response[*(peaks[:, None] + step)], response[*(peaks[:, None] - step)]
    return peaks + (after - before) / (2 * (2 * response[*peaks] - after - before) + 1e-6)


def _describe(
    levels: np.ndarray, level: np.ndarray, centre: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The harmonics of rings round each blob, and the two axes that they are measured from.

    The first axis points to the bright side. The second harmonic says which way the other points.
    """
    _, rows, columns = levels.shape
    points = centre[:, None] + scale[:, None] * _RINGS.ravel()
    x = points.real.clip(0, columns - 1)
    y = points.imag.clip(0, rows - 1) + rows * (np.rint(level)[:, None] - 1)
    rings = cv2.remap(
        levels.reshape(-1, columns), x.astype(np.float32), y.astype(np.float32), cv2.INTER_LINEAR
    ).reshape(-1, *_RINGS.shape)
    harmonics = np.fft.rfft(rings)[..., _HARMONICS]
    # The rings' means are much alike in all blobs.
    means = harmonics[..., 0].real
    means = 0.3 * (means - means.mean(axis=1, keepdims=True))
    angle = -np.angle(harmonics[..., 1].sum(axis=1))
    harmonics = (harmonics * np.exp(1j * angle[:, None, None] * _HARMONICS))[..., 1:]
    harmonics *= np.sqrt(_HARMONICS[1:])
    handedness = np.where(harmonics[..., 1].imag.sum(axis=1) < 0, -1, 1)
    parts = [means[..., None], harmonics.real, harmonics.imag * handedness[:, None, None]]
    # The means add up to nothing, so the first can go. An index is fastest on 64 numbers.
    descriptors = np.concatenate(parts, axis=2).reshape(len(rings), -1)[:, 1:]
    descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True) + 1e-6
    return descriptors, np.exp(1j * angle), np.exp(1j * angle) * 1j * handedness
