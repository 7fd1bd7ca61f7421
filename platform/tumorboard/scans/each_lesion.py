"""The place and size of each lesion in a mask."""

import math
from typing import Literal

import numpy as np

from tumorboard.scans.diameters import perpendicular, widest_slice
from tumorboard.scans.geometry import placement
from tumorboard.scans.lesions import bounding_box
from tumorboard.scans.orientation import Orientation
from tumorboard.scans.scan import Grid
from tumorboard.schema import Record

MOST_LISTED = 50
_SHARE_ON_EACH_SIDE = 0.2

Side = Literal["left", "right", "both"]
Line = tuple[tuple[float, ...], tuple[float, ...]]


class Lesion(Record):
    """Indices are those of the mask. What the scan's header cannot tell is None."""

    number: int
    """From 1, for the largest."""
    voxels: int
    volume_ml: float | None = None
    area_mm2: float | None = None
    side: Side | None = None
    """The patient's. "both" has at least a fifth of the lesion on each side of the midline."""
    centre_voxel: tuple[int, ...]
    """The index of the lesion's own voxel that is nearest to its centre of mass."""
    centre_ras_mm: tuple[float, ...] | None = None
    """That voxel's place in the world."""
    long_axis_mm: float | None = None
    """The longest diameter in any axial slice, or in a picture, from edge to edge."""
    short_axis_mm: float | None = None
    """The longest diameter at right angles to it, in the same slice."""
    long_axis_ends: Line | None = None
    """Fractional indices, as are `short_axis_ends`."""
    short_axis_ends: Line | None = None


def number_lesions(mask: np.ndarray) -> np.ndarray:
    """Gives each voxel its lesion's number. Voxels that touch at a corner are connected."""
    from scipy import ndimage

    numbered, box = np.zeros(mask.shape, np.int32), bounding_box(mask)
    components, count = ndimage.label(mask[box], np.ones((3,) * mask.ndim))
    order = np.argsort(-np.bincount(components.ravel(), minlength=count + 1)[1:], kind="stable")
    numbered[box] = np.append(0, np.argsort(order) + 1)[components]
    return numbered


def list_lesions(mask: np.ndarray, grid: Grid) -> tuple[Lesion, ...]:
    """The largest lesions of a mask, largest first. Their sides need `grid.midline`."""
    return measure_numbered(number_lesions(mask), grid)


def measure_numbered(
    numbered: np.ndarray, grid: Grid, most: int = MOST_LISTED
) -> tuple[Lesion, ...]:
    """Measures the voxels of each value from 1 to `most` as one lesion."""
    from scipy import ndimage

    return tuple(
        _measure(number, numbered[box] == number, [side.start for side in box], grid)
        for number, box in enumerate(ndimage.find_objects(numbered, most), 1)
        if box is not None
    )


def _measure(number: int, lesion: np.ndarray, corner: list[int], grid: Grid) -> Lesion:
    indices = np.argwhere(lesion) + corner
    spacing = np.array(grid.spacing or (1.0,) * lesion.ndim)
    centre = indices[(((indices - indices.mean(0)) * spacing) ** 2).sum(1).argmin()]
    measures: dict = {"number": number, "voxels": len(indices), "centre_voxel": centre.tolist()}
    if grid.spacing is not None:
        size = len(indices) * math.prod(grid.spacing)
        measures |= {"volume_ml": size / 1000} if lesion.ndim == 3 else {"area_mm2": size}
    if (affine := placement(grid)[1]) is not None:
        axes, origin = affine[:3, : lesion.ndim], affine[:3, 3]
        measures["centre_ras_mm"] = (axes @ centre + origin).tolist()
        if (midline := grid.midline) is not None:
            distances = indices @ (midline[:3] @ axes) + midline[:3] @ origin + midline[3]
            measures["side"] = _side(float(np.mean(distances > 0)))
    if grid.spacing is not None and (lesion.ndim == 2 or affine is not None):
        for name, ends in zip(("long", "short"), _axial_diameters(lesion, grid), strict=True):
            measures[f"{name}_axis_mm"] = float(np.linalg.norm((ends[1] - ends[0]) * spacing))
            measures[f"{name}_axis_ends"] = (ends + corner).tolist()
    return Lesion(**measures)


def _side(share_on_right: float) -> Side:
    if min(share_on_right, 1 - share_on_right) >= _SHARE_ON_EACH_SIDE:
        return "both"
    return "right" if share_on_right > 0.5 else "left"


def _axial_diameters(lesion: np.ndarray, grid: Grid) -> list[np.ndarray]:
    if lesion.ndim == 2:
        slices, spacing = lesion[None], np.array(grid.spacing)
    else:
        upward = Orientation.of(grid).order[2]
        slices, spacing = np.moveaxis(lesion, upward, 0), np.delete(np.array(grid.spacing), upward)
    index, ends = widest_slice(slices, spacing)
    lines = [ends, perpendicular(slices[index], ends, spacing)]
    return lines if lesion.ndim == 2 else [np.insert(line, upward, index, 1) for line in lines]
