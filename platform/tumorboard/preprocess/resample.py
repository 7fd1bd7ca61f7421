"""Resizing and padding of (channels, *spatial) arrays with any number of axes."""

from collections.abc import Sequence

import cv2
import numpy as np


def resize(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Area averages where an axis shrinks and linear where it grows, edge to edge."""
    array = np.asarray(array, np.float32)
    # Shrinking first keeps the intermediate arrays small.
    for axis in sorted(range(len(shape)), key=lambda axis: shape[axis] / array.shape[axis + 1]):
        old, new = array.shape[axis + 1], shape[axis]
        if old == new:
            continue
        moved = np.moveaxis(array, axis + 1, 0)
        lines = np.ascontiguousarray(moved).reshape(old, -1)
        method = cv2.INTER_AREA if new < old else cv2.INTER_LINEAR
        resized = cv2.resize(lines, (lines.shape[1], new), interpolation=method)
        array = np.moveaxis(resized.reshape(new, *moved.shape[1:]), 0, axis + 1)
    return np.ascontiguousarray(array)


def centred(inner: Sequence[int], outer: Sequence[int]) -> tuple[slice, ...]:
    """The index of a block of one spatial shape in the middle of a larger one."""
    starts = [(large - small) // 2 for small, large in zip(inner, outer, strict=True)]
    return (slice(None), *(slice(at, at + side) for at, side in zip(starts, inner, strict=True)))


def pad_to(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Surround with zeros until no axis is shorter than in `shape`."""
    outer = tuple(map(max, array.shape[1:], shape))
    if outer == array.shape[1:]:
        return array
    padded = np.zeros((len(array), *outer), array.dtype)
    padded[centred(array.shape[1:], outer)] = array
    return padded
