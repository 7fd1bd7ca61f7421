"""Removing the specks that a network leaves in a volume's regions."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from tumorboard.scans.lesions import bounding_box
from tumorboard.schema import Record

# In mm³, for a region that lies inside no other, inside one, and inside two or more.
_LEAST_PART = (1000, 250, 100)
_LEAST_WHOLE = (0, 0, 500)
_SURE = 0.6


class Cleaning(Record):
    """Sizes are by region, in voxels of the members' grid."""

    least_part: tuple[int, ...]
    """An outermost region always keeps its largest part, however small."""
    least_whole: tuple[int, ...]
    sure: float = 0.0
    """Only voxels over this probability count toward a size, so that a faint part goes whole."""

    @classmethod
    def of(cls, regions: Sequence[set[int]], spacing: Sequence[float], strength: float) -> Self:
        depths = [min(2, sum(region < other for other in regions)) for region in regions]
        part, whole = (
            tuple(round(strength * sizes[depth] / math.prod(spacing)) for depth in depths)
            for sizes in (_LEAST_PART, _LEAST_WHOLE)
        )
        return cls(least_part=part, least_whole=whole, sure=_SURE * any(depths))

    def counted(self, probabilities: np.ndarray) -> np.ndarray:
        # A faint voxel counts for a trace, so that of parts which are all faint one is the largest.
        return np.where(probabilities > self.sure, 1, 1e-6)

    def kept(self, sizes: np.ndarray, slots: np.ndarray, regions: Sequence[set[int]]) -> np.ndarray:
        """Which parts stay. A part's slot is its region's number, counted on from case to case."""
        numbers, largest = slots % len(regions), np.zeros(slots.max() + 1)
        np.maximum.at(largest, slots, sizes)
        outermost = np.array([not any(one < other for other in regions) for one in regions])
        kept = sizes >= np.take(self.least_part, numbers)
        kept |= outermost[numbers] & (sizes == largest[slots])
        return kept & (
            np.bincount(slots, sizes * kept)[slots] >= np.take(self.least_whole, numbers)
        )

    def apply(
        self, probabilities: np.ndarray, regions: Sequence[set[int]], thresholds: np.ndarray
    ) -> np.ndarray:
        """What is removed falls just under its threshold, and so still shows as uncertain."""
        from scipy import ndimage

        if not (anywhere := probabilities.max(0) > thresholds.min()).any():
            return probabilities
        cleaned = probabilities.copy()
        block = cleaned[(slice(None), *bounding_box(anywhere))]
        for number in sorted(range(len(regions)), key=lambda number: -len(regions[number])):
            own = [place for place, region in enumerate(regions) if region <= regions[number]]
            marked = np.logical_or.reduce([block[place] > thresholds[place] for place in own])
            parts, count = ndimage.label(marked, np.ones((3,) * anywhere.ndim))
            if not count:
                continue
            sizes = np.bincount(parts[marked], self.counted(block[own][:, marked].max(0)))[1:]
            kept = self.kept(sizes, np.full(count, number), regions)
            removed = np.append(False, ~kept)[parts]
            for place in own:
                block[place][removed] = block[place][removed].clip(max=0.95 * thresholds[place])
        return cleaned
