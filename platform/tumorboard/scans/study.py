"""Putting the sequences of a study on one grid, that of a reference among them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tumorboard.errors import ScanError
from tumorboard.scans import limits
from tumorboard.scans.brain_sample import MIN_SLICES, spread_voxels
from tumorboard.scans.failures import blamed_on
from tumorboard.scans.geometry import align, resample, straightened
from tumorboard.scans.scan import Acquired, Alignment, Grid, Movements
from tumorboard.scans.skull import skull_in
from tumorboard.workers import ordered_map, usable_cores

_PREFERRED = ("t1ce", "t1", "flair", "t2")
_LEAST_SIDE_MM, _WHOLE_HEAD_MM = 30, 120
_MUCH_COARSER = 2.0
_SAME_OUTLINE = 0.99


@dataclass(frozen=True, eq=False)
class SequenceImage:
    channel: str
    file: str
    """Its name in an error."""
    array: np.ndarray
    grid: Grid


def preference(channel: str) -> int:
    """Lowest for the sequence that shows a tumour's anatomy best."""
    return _PREFERRED.index(channel) if channel in _PREFERRED else len(_PREFERRED)


def join_sequences(
    images: Sequence[SequenceImage], known: Movements | None
) -> tuple[np.ndarray, Grid, Alignment]:
    """(channels, *shape), its grid, and what was done. `known` comes from an earlier reading."""
    reference = _reference(images)
    movements, doubts = (known, ()) if known is not None else _find_movements(images, reference)
    if not movements:
        reference = images[0]
    grid = straightened(reference.grid)
    dtype = np.result_type(*(one.array for one in images))
    dtype = np.dtype(np.float32) if dtype.kind == "f" else dtype
    limits.check_size((len(images), *grid.shape), dtype.itemsize)
    array = np.empty((len(images), *grid.shape), dtype)
    moved = {channel: np.reshape(matrix, (4, 4)) for channel, matrix in movements}
    for one, channel in zip(images, array, strict=True):
        if one.channel in moved or grid is not reference.grid:
            values = resample(one.array, one.grid, grid, moved.get(one.channel), _air(one.array))
            channel[...] = values if dtype.kind == "f" else np.rint(values, out=values)
        else:
            channel[...] = _on_grid(one, reference)
    acquired = tuple(Acquired(one.channel, one.grid, moved.get(one.channel)) for one in images)
    return array, grid, Alignment(reference.channel, acquired, movements, doubts)


def describe_alignment(alignment: Alignment, grid: Grid) -> tuple[str, ...]:
    sentences = []
    if len(grid.shape) == 3 and grid.stored:
        sentences.append("Its grid is sheared, as by a tilted gantry, and was resampled.")
    for one in alignment.acquired:
        if one.movement is not None:
            sentences.append(
                f"{one.channel} was aligned to {alignment.reference}: "
                f"{describe_movement(one.movement, grid)}."
            )
    return tuple(sentences)


def describe_movement(movement: np.ndarray, grid: Grid) -> str:
    """The shift is that of the grid's centre."""
    assert grid.affine is not None
    centre = grid.affine @ [*np.subtract(grid.shape, 1) / 2, 1]
    degrees = np.degrees(np.arccos(min((np.trace(movement[:3, :3]) - 1) / 2, 1)))
    shift = np.linalg.norm(movement @ centre - centre)
    return f"the head had moved {shift:.1f} mm and turned {degrees:.1f} degrees"


def _reference(images: Sequence[SequenceImage]) -> SequenceImage:
    """The preferred sequence, unless another shows much more of the head or is much finer."""
    if not all(can_be_registered(one.grid) for one in images):
        return images[0]
    reach = {one: min(*_sides(one.grid), _WHOLE_HEAD_MM) for one in images}
    whole = [one for one in images if reach[one] >= 0.85 * max(reach.values())]
    thickness = {one: max(one.grid.spacing or ()) for one in whole}
    fine = [one for one in whole if thickness[one] < _MUCH_COARSER * min(thickness.values())]
    return min(fine, key=lambda one: preference(one.channel))


def _find_movements(
    images: Sequence[SequenceImage], reference: SequenceImage
) -> tuple[Movements, tuple[str, ...]]:
    """Sequences that already lie on the reference's voxels have none."""
    if len(images) == 1:
        return (), ()
    in_place = {}
    for one in images:
        try:
            in_place[one] = _on_grid(one, reference)
        except ScanError:
            if not all(can_be_registered(each.grid) for each in images):
                raise
    if len(in_place) == len(images) and not _may_have_moved([*in_place.values()], reference):
        return (), ()

    from tumorboard.scans.movement import HeadFinder

    finder = HeadFinder(reference.array, reference.grid)

    def find(one: SequenceImage) -> tuple[np.ndarray | None, str | None]:
        with blamed_on(one.file):
            pair = f"{one.channel} to {reference.channel}"
            return finder.find(one.array, one.grid, pair, shares_grid=one in in_place)

    others = [one for one in images if one is not reference]
    found = list(zip(others, ordered_map(find, others, min(usable_cores(), 4)), strict=True))
    movements = tuple(
        (one.channel, tuple(matrix.ravel().tolist()))
        for one, (matrix, _) in found
        if matrix is not None
    )
    return movements, tuple(doubt for _, (_, doubt) in found if doubt)


def _on_grid(image: SequenceImage, reference: SequenceImage) -> np.ndarray:
    with blamed_on(image.file):
        return align(image.array[None], image.grid, reference.grid, reference.file)[0]


def can_be_registered(grid: Grid) -> bool:
    if grid.affine is None or min(grid.shape) < MIN_SLICES:
        return False
    return min(_sides(grid)) >= _LEAST_SIDE_MM and math.prod(_sides(grid)) < 1000**3


def _may_have_moved(arrays: Sequence[np.ndarray], reference: SequenceImage) -> bool:
    """Scanners copy a grid from one series to the next, wherever the head has gone since.

    Brains that one mask has extracted were aligned first, and a crop has too little to go by.
    """
    if not can_be_registered(reference.grid):
        return False
    if (skull := skull_in(arrays, reference.grid.spacing)) is not False:
        return bool(skull)
    inside = np.array([spread_voxels(array) != _air(array) for array in arrays])
    return bool(inside.all(0).sum() < _SAME_OUTLINE * inside.any(0).sum() or inside.mean() > 0.9)


def _sides(grid: Grid) -> list[float]:
    return np.multiply(grid.shape, grid.spacing or 1).tolist()


def _air(array: np.ndarray) -> float:
    return float(np.median(array[np.ix_(*[[0, -1]] * array.ndim)]))
