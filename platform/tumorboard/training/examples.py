"""Decoding cases once into the cache, and drawing training batches from it."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tumorboard.datasets.audit import Audit
from tumorboard.datasets.cache import Cache
from tumorboard.datasets.case import Case
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.scans import read_scan
from tumorboard.tasks import Task

TARGET_SCALE = 255
"""Targets are cached as bytes, which keeps the soft edges of a resized mask."""
_LESION_POINTS = 32
_SHARE_ON_LESION = 0.5


def example_maker(
    audit: Audit, task: Task, preprocessing: Preprocessing
) -> Callable[[Case], dict[str, np.ndarray]]:
    def make(case: Case) -> dict[str, np.ndarray]:
        scan = read_scan(case.source)
        image, placement = preprocessing.prepare(scan)
        truth = task.truth(case, scan, audit)
        target = task.to_prepared(truth, placement)
        kept = placement.crop(truth) if task.dense else truth
        return {
            "image": image,
            "target": (target * TARGET_SCALE).round().astype(np.uint8),
            "amounts": target.reshape(len(target), -1).sum(1),
            "points": np.stack([_spread_points(region) for region in target]),
            "cropped_away": np.array(1 - (np.count_nonzero(kept) + 1) / (truth.sum() + 1)),
        }

    return make


def _spread_points(region: np.ndarray) -> np.ndarray:
    """(points, axes) voxel indices spread through a region, or -1 where it is empty."""
    inside = np.flatnonzero(region > 0.25)
    if not inside.size or not region.ndim:
        return np.full((_LESION_POINTS, region.ndim), -1, np.int32)
    chosen = inside[np.linspace(0, inside.size - 1, _LESION_POINTS).astype(int)]
    return np.stack(np.unravel_index(chosen, region.shape), 1, dtype=np.int32)


def draw_batches(
    cache: Cache, task: Task, window: Sequence[int], batch_size: int, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Endless (images, targets), as they are cached."""
    random = np.random.default_rng(seed)
    order = _case_order(task.sampling_weights(cache.stack("amounts")), random)
    while True:
        images, targets = [], []
        for _ in range(batch_size):
            case = next(order)
            image, target = cache.get(case, "image"), cache.get(case, "target")
            if image.shape[1:] != tuple(window):
                patch = _patch(image.shape[1:], window, cache.get(case, "points"), random)
                image, target = image[patch], target[patch]
            images.append(image)
            targets.append(target)
        yield np.stack(images), np.stack(targets)


def _case_order(weights: np.ndarray, random: np.random.Generator) -> Iterator[int]:
    """Shuffled rounds in which each case comes up as near to its share as whole numbers allow."""
    edges = np.cumsum(weights, dtype=float)
    while True:
        marks = (np.arange(len(edges)) + random.random()) * edges[-1] / len(edges)
        yield from random.permutation(np.searchsorted(edges[:-1], marks)).tolist()


def _patch(
    shape: Sequence[int], window: Sequence[int], points: np.ndarray, random: np.random.Generator
) -> tuple[slice, ...]:
    size = np.array(window)
    regions = points[points[:, 0, 0] >= 0]
    if len(regions) and random.random() < _SHARE_ON_LESION:
        centre = random.choice(random.choice(regions)) + random.uniform(-0.3, 0.3, len(size)) * size
    else:
        centre = random.uniform(0, shape)
    starts = (centre - size / 2).clip(0, shape - size).round().astype(int)
    return (slice(None), *map(slice, starts, starts + size))
