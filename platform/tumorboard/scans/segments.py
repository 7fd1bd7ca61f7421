"""Masks whose files name their segments, which may overlap: DICOM SEG and 3D Slicer's."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tumorboard.errors import LimitError, ScanError
from tumorboard.scans.geometry import align, placement
from tumorboard.scans.scan import Grid

MAX_LABEL = 65535
MAX_OVERLAPS = 1000


@dataclass(frozen=True)
class Segment:
    number: int
    label: str
    code: str = ""
    """Its type in a coding scheme, such as `SCT 79654002`."""
    meaning: str = ""
    """The code in words."""


Segments = dict[int, tuple[Segment, ...]]
"""For each value in a mask, the segments that its voxels belong to, by rising number."""


@dataclass(frozen=True, eq=False)
class StoredMask:
    values: np.ndarray
    segments: Segments | None = None
    by_voxel_order: bool = False
    """Its header did not place it on its scan, and was overruled."""


class Overlay:
    """Gathers segments in one array: a segment has its number, and each overlap a higher one."""

    def __init__(self, segments: Iterable[Segment], grid: Grid) -> None:
        self._grid = grid
        self._segments = {segment.number: segment for segment in segments}
        if not all(0 < number <= MAX_LABEL - MAX_OVERLAPS for number in self._segments):
            raise ScanError("a segment's number is out of range. Number the segments from 1.")
        self._members = {0: frozenset[int]()} | {n: frozenset([n]) for n in self._segments}
        self._value_of = {members: value for value, members in self._members.items()}
        self._values = np.zeros(placement(grid)[0], np.uint16)

    def add(self, numbers: np.ndarray, grid: Grid) -> None:
        """Adds an array of segment numbers, which may cover only a part of the scan."""
        box, numbers = self._box_of(numbers, grid)
        drawn = numbers != 0
        if not set(np.unique(numbers[drawn]).tolist()) <= self._segments.keys():
            raise ScanError("it holds a value that belongs to no segment. Export it again.")
        pairs = box[drawn].astype(np.int64) << 16 | numbers[drawn].astype(np.int64)
        distinct, places = np.unique(pairs, return_inverse=True)
        joined = [self._joined(*divmod(pair, 1 << 16)) for pair in distinct.tolist()]
        box[drawn] = np.array(joined, np.uint16)[places]

    def mask(self) -> StoredMask:
        segments = {
            value: tuple(self._segments[number] for number in sorted(self._members[value]))
            for value in np.unique(self._values[self._values != 0]).tolist()
        }
        return StoredMask(self._values.reshape(self._grid.shape), segments)

    def _joined(self, value: int, number: int) -> int:
        members = self._members[value] | {number}
        if members not in self._value_of:
            if len(self._members) > len(self._segments) + MAX_OVERLAPS:
                raise LimitError(
                    f"its segments overlap in more than {MAX_OVERLAPS:,} ways. Keep fewer of them."
                )
            self._value_of[members] = max(self._members) + 1
            self._members[self._value_of[members]] = members
        return self._value_of[members]

    def _box_of(self, numbers: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        """A view of the voxels that the array covers, and the array in their order."""
        affine, (shape, own_affine) = placement(self._grid)[1], placement(grid)
        if affine is None or own_affine is None:
            if grid.shape != self._grid.shape:
                raise ScanError("it or its scan has no position to match by. Save it as NIfTI.")
            return self._values, numbers.reshape(self._values.shape)
        corners = np.array([[0, 0, 0, 1], [*np.subtract(shape, 1), 1]]).T
        indices = np.rint(np.linalg.solve(affine, own_affine @ corners)[:3]).astype(int)
        start, stop = indices.min(axis=1), indices.max(axis=1) + 1
        if (start < 0).any() or (stop > self._values.shape).any():
            raise ScanError("it lies outside its scan. Check that the two belong together.")
        box = self._values[tuple(map(slice, start, stop))]
        box_affine = affine.copy()
        box_affine[:3, 3] += affine[:3, :3] @ start
        return box, align(numbers[None], grid, Grid(box.shape, affine=box_affine), "its scan")[0]
