"""Decoding a case once, into the arrays that training reads from the cache."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tumorboard.datasets.audit import Audit
from tumorboard.datasets.cache import Arrays, StoredArray
from tumorboard.datasets.case import Case
from tumorboard.ensemble.descriptor import describe_scan
from tumorboard.ensemble.predictions import as_bytes
from tumorboard.keys import key_of, source_key
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.scans import read_scan
from tumorboard.tasks import Task
from tumorboard.workers import Locate

_LESION_POINTS = 32


@dataclass(frozen=True)
class ExampleMaker:
    """An example holds the targets of all these tasks, so each scan is read once."""

    audit: Audit
    preprocessing: Preprocessing
    tasks: Sequence[Task]

    @cached_property
    def key(self) -> str:
        code = source_key("scans", "datasets", "preprocess", "tasks", "ensemble", "training")
        targets = [(task.name, task.outputs) for task in self.tasks]
        labels = (self.audit.mask_scheme, bool(self.audit.partly_labelled))
        return key_of(self.preprocessing, targets, labels, code)

    def __call__(self, case: Case, locate: Locate) -> Arrays:
        case = case.located(locate)
        scan = read_scan(case.source)
        image, placement = self.preprocessing.prepare(scan)
        statistics, thumbnail, _ = describe_scan(image, self.preprocessing.channels)
        example = {"image": image, "descriptor": statistics, "thumbnail": thumbnail}
        cropped_away = 0.0
        for task in (task for task in self.tasks if task.has_truth(case)):
            truth, count = task.truth(case, scan, self.audit), len(task.outputs)
            target = task.to_prepared(truth, placement)
            example |= {
                f"{task.name}.target": as_bytes(target),
                f"{task.name}.amounts": target[:count].reshape(count, -1).sum(1),
                f"{task.name}.points": np.stack([*map(_spread_points, target[:count])]),
            }
            if truth.shape[1:] == scan.grid.shape:
                kept = np.count_nonzero(placement.crop(truth[:count]))
                cropped_away += 1 - (kept + 1) / (np.count_nonzero(truth[:count]) + 1)
        return example | {"cropped_away": np.array(cropped_away)}


def for_task(
    example: Mapping[str, StoredArray], task: Task, auxiliary: Task | None
) -> dict[str, StoredArray]:
    """With that task's arrays under the plain names `target`, `amounts` and `points`."""
    own = {name.removeprefix(f"{task.name}."): entry for name, entry in example.items()}
    return own | {"auxiliary": own[f"{auxiliary.name}.target"]} if auxiliary else own


def _spread_points(region: np.ndarray) -> np.ndarray:
    """(points, axes) voxel indices spread through a region, or -1 where it is empty."""
    inside = np.flatnonzero(region > 0.25)
    if not inside.size or not region.ndim:
        return np.full((_LESION_POINTS, region.ndim), -1, np.int32)
    chosen = inside[np.linspace(0, inside.size - 1, _LESION_POINTS).astype(int)]
    return np.stack(np.unravel_index(chosen, region.shape), 1, dtype=np.int32)
