"""Matching the lesions of two masks, and the change in each."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tumorboard.scans.each_lesion import MOST_LISTED, Lesion, measure_numbered, number_lesions
from tumorboard.scans.geometry import resample
from tumorboard.scans.lesions import bounding_box
from tumorboard.scans.scan import Grid
from tumorboard.schema import Record

_REACH_MM = 3.0
"""Lesions this near one another are matched, for a small one may have shifted off itself."""
_LEAST_IN_VIEW = 0.9

Status = Literal["matched", "new", "vanished", "out of view"]


def _percent(before: float | None, after: float | None) -> float | None:
    return 100 * (after / before - 1) if before and after is not None else None


def _product(lesion: Lesion | None) -> float | None:
    return (lesion.long_axis_mm or 0) * (lesion.short_axis_mm or 0) if lesion else None


class LesionChange(Record):
    """Each side is measured on its own study's grid. Lesions that merged or split count as one."""

    number: int
    status: Status
    """"out of view" where part of it lies outside the other study, so that no change is given."""
    before: Lesion | None
    after: Lesion | None
    parts: tuple[int, int]
    """How many separate pieces it has before, and after."""
    volume_change_percent: float | None
    product_change_percent: float | None
    """In the product of its two diameters."""


class RegionChange(Record):
    before_ml: float
    after_ml: float
    volume_change_percent: float | None
    lesions: tuple[LesionChange, ...]
    """The largest, by the greater of their two volumes."""
    unlisted: int


@dataclass(frozen=True, eq=False)
class RegionMask:
    """One region of one study."""

    mask: np.ndarray
    grid: Grid
    to_other: np.ndarray
    """From a position in this study to the same anatomy in the other."""

    @property
    def voxel_ml(self) -> float:
        return float(np.prod(self.grid.spacing or ())) / 1000


def region_change(before: RegionMask, after: RegionMask) -> RegionChange:
    sides = (before, after)
    numbered = [number_lesions(side.mask) for side in sides]
    groups = _groups(before, after, numbered)
    count = max(int(own.max()) for own in groups) + 1
    volumes = np.array(
        [
            np.bincount(own[numbers[side.mask.astype(bool)]], minlength=count) * side.voxel_ml
            for own, numbers, side in zip(groups, numbered, sides, strict=True)
        ]
    )
    rank = np.zeros(count, np.int32)
    rank[1 + np.argsort(-volumes.max(0)[1:], kind="stable")] = np.arange(1, count)
    ranks = [rank[own] for own in groups]
    measured, hidden = [], set[int]()
    for own, numbers, side, other in zip(ranks, numbered, sides, sides[::-1], strict=True):
        lesions = own[numbers]
        measured.append({n.number: n for n in measure_numbered(lesions, side.grid)})
        hidden |= _out_of_view(lesions, side, other.grid)

    def change(number: int) -> LesionChange:
        old, new = (side.get(number) for side in measured)
        status: Status = "matched" if old and new else "new" if new else "vanished"
        known = old if number not in hidden else None
        return LesionChange(
            number=number,
            status="out of view" if number in hidden else status,
            before=old,
            after=new,
            parts=(int((ranks[0] == number).sum()), int((ranks[1] == number).sum())),
            volume_change_percent=_percent(
                known.volume_ml if known else None, new.volume_ml if new else 0
            ),
            product_change_percent=_percent(_product(known), _product(new) or 0),
        )

    listed = min(count - 1, MOST_LISTED)
    totals = volumes.sum(1).tolist()
    return RegionChange(
        before_ml=totals[0],
        after_ml=totals[1],
        volume_change_percent=None if hidden else _percent(*totals),
        lesions=tuple(map(change, range(1, listed + 1))),
        unlisted=count - 1 - listed,
    )


def _groups(before: RegionMask, after: RegionMask, numbered: list[np.ndarray]) -> list[np.ndarray]:
    """For each study, the group of each lesion's number. The background's is 0."""
    counts = [int(numbers.max()) + 1 for numbers in numbered]
    overlapping = _meetings(numbered[0], before, numbered[1], after.grid, 0)
    near = _meetings(numbered[0], before, numbered[1], after.grid, _REACH_MM)
    # Nearness pairs only what overlap left alone, or a new lesion would join an old neighbour.
    alone = ~np.isin(near[0], overlapping[0]) & ~np.isin(near[1], overlapping[1])
    old, new = np.hstack([[[0], [0]], overlapping, near[:, alone]])
    links = coo_array((np.ones(len(old)), (old, counts[0] + new)), (sum(counts),) * 2)
    return np.split(connected_components(links, directed=False)[1], counts[:1])


def _meetings(
    own: np.ndarray, outline: RegionMask, others: np.ndarray, grid: Grid, reach_mm: float
) -> np.ndarray:
    """(2, count) numbers of lesions that meet."""
    if reach_mm and others.any():
        size = 2 * np.ceil(reach_mm / np.array(grid.spacing)).astype(int) + 1
        box = bounding_box(others > 0)
        box = tuple(slice(max(0, b.start - s), b.stop + s) for b, s in zip(box, size, strict=True))
        others = others.copy()
        others[box] = np.where(others[box], others[box], ndimage.maximum_filter(others[box], size))
    there = resample(others, grid, outline.grid, outline.to_other)
    both = (own > 0) & (there > 0)
    return np.unique([own[both], there[both]], axis=1)


def _out_of_view(lesions: np.ndarray, outline: RegionMask, other: Grid) -> set[int]:
    assert outline.grid.affine is not None and other.affine is not None
    where = np.nonzero(lesions)
    to_index = np.linalg.solve(other.affine, outline.to_other @ outline.grid.affine)
    index = (to_index[:3, :3] @ where).T + to_index[:3, 3] + 0.5
    in_view = ((index >= 0) & (index <= other.shape)).all(1)
    seen, sizes = np.bincount(lesions[where], in_view), np.bincount(lesions[where])
    return set(np.flatnonzero(seen < _LEAST_IN_VIEW * sizes).tolist())
