"""Cutting slices from a volume, each turned as if it had come in a file of its own."""

import numpy as np

from tumorboard.scans.geometry import as_slice
from tumorboard.scans.orientation import Orientation
from tumorboard.scans.scan import Grid

PLANES = ("sagittal", "coronal", "axial")
"""By the canonical axis that each one cuts."""


def axis_across(plane: str, grid: Grid) -> int:
    return Orientation.of(grid).order[PLANES.index(plane)]


def slice_index(axis: int, number: int) -> tuple[slice, ...]:
    """It keeps the axis, one voxel long."""
    return (*[slice(None)] * axis, slice(number, number + 1))


def cut(array: np.ndarray, grid: Grid, axis: int, number: int) -> tuple[np.ndarray, Grid]:
    """From (channels, *grid.shape) to (channels, rows, columns). `as_stored` turns it back."""
    voxels = array[slice_index(axis + 1, number)]
    return as_slice(voxels, Grid(voxels.shape[1:], grid.spacing, grid.affine))
