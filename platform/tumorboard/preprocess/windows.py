"""Sliding-window inference. An image the size of the window is the case of one window."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, reduce

import numpy as np

_OVERLAP = 0.25
_BATCH_VOXELS = 500_000


def _positions(shape: Sequence[int], window: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    along_axes = []
    for side, width in zip(shape, window, strict=True):
        count = 1 + math.ceil((side - width) / (width * (1 - _OVERLAP)))
        starts = np.linspace(0, side - width, count).round().astype(int).tolist()
        along_axes.append([slice(start, start + width) for start in starts])
    return ((slice(None), *position) for position in itertools.product(*along_axes))


def count_windows(shape: Sequence[int], window: Sequence[int]) -> int:
    return sum(1 for _ in _positions(shape, window))


def windows_in_a_batch(window: Sequence[int]) -> int:
    return max(1, _BATCH_VOXELS // math.prod(window))


@cache
def _blend(window: tuple[int, ...]) -> np.ndarray:
    """Highest in the middle of a window, where the network sees the most context."""
    bells = [np.exp(-2 * np.linspace(-1, 1, side, dtype=np.float32) ** 2) for side in window]
    return reduce(np.multiply.outer, bells)


def run_windows(
    runtime: Callable[[np.ndarray], np.ndarray],
    images: Sequence[np.ndarray],
    window: tuple[int, ...],
) -> list[np.ndarray]:
    """Logits for each image, with windows from several images sharing a batch."""
    tiles = [
        (number, position)
        for number, image in enumerate(images)
        for position in _positions(image.shape[1:], window)
    ]
    logits: dict[int, np.ndarray] = {}
    coverage: dict[int, np.ndarray] = {}
    size = windows_in_a_batch(window)
    for start in range(0, len(tiles), size):
        chunk = tiles[start : start + size]
        batch = np.stack([images[number][position] for number, position in chunk], dtype=np.float32)
        for (number, position), output in zip(chunk, runtime(batch), strict=True):
            shape = images[number].shape[1:]
            if shape == window:
                logits[number] = output
                continue
            if number not in logits:
                logits[number] = np.zeros((len(output), *shape), np.float32)
                coverage[number] = np.zeros((1, *shape), np.float32)
            logits[number][position] += output * _blend(window)
            coverage[number][position] += _blend(window)
    for number, total in coverage.items():
        logits[number] /= total
    return [logits[number] for number in range(len(images))]
