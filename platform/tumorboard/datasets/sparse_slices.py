"""Masks that were drawn on only every few slices."""

from dataclasses import dataclass

import numpy as np

_LONGEST_STEP = 20


@dataclass(frozen=True)
class SparseSlices:
    axis: int
    step: int | None
    """From one drawn slice to the next; None where too few are drawn to show a pattern."""


def find_sparse_slices(mask: np.ndarray) -> SparseSlices | None:
    if mask.ndim != 3:
        return None
    unsure = None
    for axis in range(3):
        slices, drawn = _drawn_slices(mask, axis)
        steps = np.diff(drawn)
        if not drawn.size or 2 * np.count_nonzero(steps == 1) > steps.size:
            continue
        # Outlines that lie over one another are one lesion; separate small lesions do not.
        skips = [
            step
            for start, step in zip(drawn, steps.tolist(), strict=False)
            if 1 < step <= _LONGEST_STEP
            and np.logical_and(slices[start], slices[start + step]).any()
        ]
        if len(skips) >= 2 and 2 * len(skips) > steps.size:
            return SparseSlices(axis, int(np.median(skips)))
        if 1 not in steps:
            unsure = SparseSlices(axis, None)
    return unsure


def undrawn_voxels(mask: np.ndarray, sparse: SparseSlices) -> np.ndarray:
    """Past the lesion's ends the pattern goes on: there, an empty slice in step is background."""
    assert sparse.step
    slices, drawn = _drawn_slices(mask, sparse.axis)
    undrawn = np.ones(slices.shape, bool)
    undrawn[drawn] = undrawn[drawn[0] :: -sparse.step] = undrawn[drawn[-1] :: sparse.step] = False
    return np.moveaxis(undrawn, 0, sparse.axis)


def _drawn_slices(mask: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    slices = np.moveaxis(mask, axis, 0)
    return slices, np.flatnonzero(slices.any((1, 2)))
