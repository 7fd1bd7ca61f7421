"""The thresholds and least sizes that the genetic search may give a mask, and their score.

Scoring a whole volume takes too long for thousands of candidates. So each case is cut into parts
once, and a candidate is scored on a sample of voxels that know their part.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tumorboard.scans.lesions import bounding_box
from tumorboard.tasks.lesion_wise import LEAST_VOLUME, lesion_zones

if TYPE_CHECKING:
    from tumorboard.tasks.segmentation import Segmentation

_LOG_ODDS_REACH = 1.4
_FAINT = 0.1
_SHARE_FOR_SURE_VOXELS = 0.03
_STRAY = -1


class Voxels(NamedTuple):
    """A sample from one case, or from several. A slot is a number for one region of one case."""

    probabilities: np.ndarray
    """(members, regions, voxels)"""
    stands_for: np.ndarray
    truth: np.ndarray
    parts: np.ndarray
    """(regions, voxels), like `truth`: the part that each would belong to if it were marked."""
    part_slots: np.ndarray
    part_lesions: np.ndarray
    lesion_slots: np.ndarray
    lesion_sizes: np.ndarray


@dataclass(frozen=True)
class MaskDecodings:
    """Genes run from -1 to 1, and zeros give the default."""

    default: "Segmentation"
    spacing: Sequence[float] | None
    """For a volume, whose parts are cleaned and scored one by one."""

    @property
    def genes(self) -> int:
        return len(self.default.outputs) * (3 if self.default.cleaning else 1)

    def task_for(self, genes: np.ndarray) -> "Segmentation":
        shifts, *scales = genes.reshape(-1, len(self.default.outputs))
        odds = np.exp(_LOG_ODDS_REACH * shifts) * self._threshold / (1 - self._threshold)
        thresholds = (odds / (1 + odds)).round(3).tolist()
        update: dict[str, object] = {"threshold": tuple(thresholds)}
        if cleaning := self.default.cleaning:
            sizes = np.array([cleaning.least_part, cleaning.least_whole]) * np.add(scales, 1) ** 2
            part, whole = map(tuple, sizes.round().astype(int).tolist())
            update["cleaning"] = cleaning.model_copy(
                update={"least_part": part, "least_whole": whole}
            )
        return self.default.model_copy(update=update)

    def sample(self, members: Sequence[np.ndarray], truth: np.ndarray, count: int) -> Voxels:
        """Mostly where the members err. No candidate marks what all of them find faint."""
        highest, real = np.maximum.reduce(members), truth > 0.5
        box = (slice(None), *bounding_box((highest.sum(0) > _FAINT) | real.any(0)))
        stacked, highest, real = np.stack([one[box] for one in members]), highest[box], real[box]
        interest = np.abs(stacked - real).max((0, 1)) + _SHARE_FOR_SURE_VOXELS
        interest = (interest * ((highest.sum(0) > _FAINT) | real.any(0))).ravel() + 1e-9
        edges = interest.cumsum(dtype=float)
        chosen = np.searchsorted(edges, (np.arange(count) + 0.5) * edges[-1] / count)
        by_region = [self._parts(*one) for one in zip(stacked.mean(0), highest, real, strict=True)]
        parts, lesions, sizes = zip(*by_region, strict=True)
        return Voxels(
            stacked.reshape(*stacked.shape[:2], -1)[..., chosen],
            edges[-1] / (count * interest[chosen]) * (interest[chosen] > 1e-6),
            real.reshape(len(real), -1)[:, chosen],
            np.stack(_renumbered([one.ravel()[chosen] for one in parts], lesions)),
            np.repeat(np.arange(len(real)), [*map(len, lesions)]),
            np.concatenate(_renumbered(lesions, sizes)),
            np.repeat(np.arange(len(real)), [*map(len, sizes)]),
            np.concatenate(sizes),
        )

    def joined(self, cases: Sequence[Voxels]) -> Voxels:
        probabilities, stands_for, truth, parts, part_slots, lesions, lesion_slots, sizes = zip(
            *cases, strict=True
        )
        regions = [self.default.outputs] * len(cases)
        return Voxels(
            np.concatenate(probabilities, -1),
            np.concatenate(stands_for),
            np.concatenate(truth, -1),
            np.concatenate(_renumbered(parts, part_slots), -1),
            np.concatenate(_renumbered(part_slots, regions)),
            np.concatenate(_renumbered(lesions, sizes)),
            np.concatenate(_renumbered(lesion_slots, regions)),
            np.concatenate(sizes),
        )

    def counts(self, genes: np.ndarray, fused: np.ndarray, voxels: Voxels) -> np.ndarray:
        """An estimate of each case's `count`, given the sample's fused probabilities."""
        task, slots = self.task_for(genes), voxels.part_slots
        found, regions = task.regions_found(fused), len(fused)
        both, marked, real = (
            np.bincount(voxels.parts.ravel(), (one * voxels.stands_for).ravel(), len(slots))
            for one in (found & voxels.truth, found, voxels.truth)
        )
        by_lesion = unknown = np.full(slots[-1] + 1, np.nan)
        if task.cleaning:
            counted = found * task.cleaning.counted(fused) * voxels.stands_for
            sizes = np.bincount(voxels.parts.ravel(), counted.ravel(), len(slots))
            kept = task.cleaning.kept(sizes, slots, task.label_sets)
            both, marked = both * kept, marked * kept
            by_lesion = _lesion_wise(both, marked, voxels)
        sums = (np.bincount(slots, one) for one in (both, marked, real))
        return np.stack([*sums, unknown, by_lesion, unknown], 1).reshape(-1, regions, 6)

    @property
    def _threshold(self) -> float:
        return float(np.mean(self.default.threshold))

    def _parts(
        self, mean: np.ndarray, highest: np.ndarray, real: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One region's numbered parts, the true lesion that owns each, and the lesions' sizes."""
        from scipy import ndimage

        if not self.spacing:
            return np.zeros(mean.shape, np.int8), np.array([_STRAY]), np.empty(0)
        touching = np.ones((3,) * mean.ndim)
        cores, count = ndimage.label(mean > self._threshold, touching)
        parts = np.where(cores, cores, ndimage.maximum_filter(cores, 5))
        faint, more = ndimage.label((highest > _FAINT) & (parts == 0), touching)
        parts = np.where(faint, faint + count, parts)
        zones = lesion_zones(real)
        sizes = np.bincount(zones[real], minlength=1)[1:]
        owners = np.full(1 + count + more, _STRAY)
        reached = (zones > 0) & (highest > _FAINT)
        owners[parts[reached]] = zones[reached] - 1
        return parts, owners, sizes * (sizes * math.prod(self.spacing) > LEAST_VOLUME)


def _renumbered(numbers: Sequence[np.ndarray], counted: Sequence[Sequence]) -> list[np.ndarray]:
    """Each array's numbers go on from those of the one before."""
    starts = np.cumsum([0, *map(len, counted)])
    return [np.where(one < 0, one, one + at) for one, at in zip(numbers, starts, strict=False)]


def _lesion_wise(both: np.ndarray, marked: np.ndarray, voxels: Voxels) -> np.ndarray:
    """By slot. A lesion of size zero is too small to be scored."""
    slots, sizes = voxels.part_slots[-1] + 1, voxels.lesion_sizes
    overlap, found = (
        np.bincount(voxels.part_lesions + 1, one, len(sizes) + 1)[1:] for one in (both, marked)
    )
    dice = (2 * overlap / (found + sizes).clip(1)).clip(0, 1) * (sizes > 0)
    strays = np.bincount(voxels.part_slots, (voxels.part_lesions == _STRAY) & (marked > 0))
    scored = np.bincount(voxels.lesion_slots, sizes > 0, slots) + strays
    return np.where(scored, np.bincount(voxels.lesion_slots, dice, slots) / scored.clip(1), 1)
