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


class Cleaning(Record):
    """Sizes are by region, in voxels of the members' grid."""

    least_part: tuple[int, ...]
    """An outermost region always keeps its largest part, however small."""
    least_whole: tuple[int, ...]

    @classmethod
    def of(cls, regions: Sequence[set[int]], spacing: Sequence[float], strength: float) -> Self:
        depths = [min(2, sum(region < other for other in regions)) for region in regions]
        part, whole = (
            tuple(round(strength * sizes[depth] / math.prod(spacing)) for depth in depths)
            for sizes in (_LEAST_PART, _LEAST_WHOLE)
        )
        return cls(least_part=part, least_whole=whole)

    def apply(
        self, probabilities: np.ndarray, regions: Sequence[set[int]], threshold: float
    ) -> np.ndarray:
        """What is removed falls just under the threshold, and so still shows as uncertain."""
        from scipy import ndimage

        if not (anywhere := probabilities.max(0) > threshold).any():
            return probabilities
        cleaned = probabilities.copy()
        block = cleaned[(slice(None), *bounding_box(anywhere))]
        for number in sorted(range(len(regions)), key=lambda number: -len(regions[number])):
            own = [
                one for one, region in zip(block, regions, strict=True) if region <= regions[number]
            ]
            parts, count = ndimage.label(np.max(own, 0) > threshold, np.ones((3,) * anywhere.ndim))
            if not count:
                continue
            sizes = np.bincount(parts.ravel())[1:]
            kept = sizes >= self.least_part[number]
            if not any(regions[number] < other for other in regions):
                kept[sizes.argmax()] = True
            kept &= sizes[kept].sum() >= self.least_whole[number]
            removed = np.append(False, ~kept)[parts]
            for one in own:
                one[removed] = one[removed].clip(max=0.95 * threshold)
        return cleaned
