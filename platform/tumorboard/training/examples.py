"""Decoding cases once, into what the cache holds for each."""

from collections.abc import Callable

import numpy as np

from tumorboard.datasets.audit import Audit
from tumorboard.datasets.cache import Cache
from tumorboard.datasets.case import Case
from tumorboard.ensemble.descriptor import describe
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.scans import read_scan
from tumorboard.tasks import Classification, Task

TARGET_SCALE = 255
"""Targets are cached as bytes, which keeps the soft edges of a resized mask."""
_LESION_POINTS = 32


def example_maker(
    audit: Audit, task: Task, preprocessing: Preprocessing, guide: Task | None = None
) -> Callable[[Case], dict[str, np.ndarray]]:
    """`guide` is a task of masks that shows a classifier where to look."""

    def make(case: Case) -> dict[str, np.ndarray]:
        scan = read_scan(case.source)
        image, placement = preprocessing.prepare(scan)
        truth = task.truth(case, scan, audit)
        target = task.to_prepared(truth, placement)
        kept = placement.crop(truth) if task.dense else truth
        example = _labelled(target) | {
            "image": image,
            "descriptor": describe(image),
            "cropped_away": np.array(1 - (np.count_nonzero(kept) + 1) / (truth.sum() + 1)),
        }
        if guide:
            example["guide"] = _as_bytes(placement.apply(guide.truth(case, scan, audit)))
        return example

    return make


def guided_by(masks: Cache, number: int, task: Task, case: Case) -> dict[str, np.ndarray]:
    """A classifier's example, from the same case in a segmenter's cache."""
    assert isinstance(task, Classification)
    shared = {name: masks.get(number, name) for name in ("image", "descriptor")}
    further = {"guide": masks.get(number, "target"), "cropped_away": np.array(0.0)}
    return _labelled(task.one_hot(case).astype(np.float32)) | shared | further


def _labelled(target: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "target": _as_bytes(target),
        "amounts": target.reshape(len(target), -1).sum(1),
        "points": np.stack([_spread_points(region) for region in target]),
    }


def _as_bytes(target: np.ndarray) -> np.ndarray:
    return (target * TARGET_SCALE).round().astype(np.uint8)


def _spread_points(region: np.ndarray) -> np.ndarray:
    """(points, axes) voxel indices spread through a region, or -1 where it is empty."""
    inside = np.flatnonzero(region > 0.25)
    if not inside.size or not region.ndim:
        return np.full((_LESION_POINTS, region.ndim), -1, np.int32)
    chosen = inside[np.linspace(0, inside.size - 1, _LESION_POINTS).astype(int)]
    return np.stack(np.unravel_index(chosen, region.shape), 1, dtype=np.int32)
