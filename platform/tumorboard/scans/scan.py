"""A scan in memory, and where on disk one is to be found."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from tumorboard.scans.choice import SeriesChoice
from tumorboard.workers import Locate


@dataclass(frozen=True, eq=False)
class Grid:
    """Where a scan's voxels lie: all that is needed to write a mask for it, and no pixels."""

    shape: tuple[int, ...]
    """(rows, columns) as a viewer shows a picture; a volume keeps its file's axis order."""
    spacing: tuple[float, ...] | None = None
    """Millimetres along each axis, or None where the file does not say."""
    affine: np.ndarray | None = None
    """Voxel index to RAS millimetres, for a volume that has a place in the world."""
    header: object | None = None
    """What the format's writer copies to the mask. It may identify the patient."""
    slice_affine: np.ndarray | None = None
    """(row, column, 0) to RAS millimetres, for a slice that has a place in the world."""
    stored: "Grid | None" = None
    """The file's own grid, where that is sheared, or holds a slice as a volume one voxel thick."""
    midline: tuple[float, float, float, float] | None = None
    """The plane between the hemispheres, in RAS. Set when a scan is prepared for a prediction."""


Movements = tuple[tuple[str, tuple[float, ...]], ...]
"""Each channel that had to be moved, with its `Acquired.movement` row by row."""


@dataclass(frozen=True, eq=False)
class Acquired:
    """Where one sequence lay before its study was put on one grid."""

    channel: str
    grid: Grid
    movement: np.ndarray | None
    """From a position in the reference to the same anatomy here. None where they are the same."""


@dataclass(frozen=True, eq=False)
class Alignment:
    reference: str
    """The channel whose grid the study has."""
    acquired: tuple[Acquired, ...]
    movements: Movements
    doubts: tuple[str, ...]
    """A sentence for each sequence that may be misplaced. They name no file."""


@dataclass(frozen=True, eq=False)
class Scan:
    name: str
    array: np.ndarray
    """(channels, *grid.shape), finite, in the file's own units."""
    grid: Grid
    channels: tuple[str, ...]
    modality: str | None = None
    """"CT" or "MR", where the files say."""
    repairs: tuple[str, ...] = ()
    """A sentence for each thing that was put right on reading."""
    chosen_series: tuple[SeriesChoice, ...] = ()
    alignment: Alignment | None = None
    """For a study of several files or series, and for a sheared volume."""


@dataclass(frozen=True)
class Part:
    """One file, or the files of one DICOM series, and the sequence that it holds if known."""

    files: tuple[Path, ...]
    channel: str | None = None


@dataclass(frozen=True)
class ScanSource:
    """The files of one scan, and the name by which its user knows it."""

    name: str
    parts: tuple[Part, ...]
    chosen_series: tuple[SeriesChoice, ...] = ()
    movements: Movements | None = None
    """What an earlier reading found, so that the study is registered only once."""

    @property
    def files(self) -> list[Path]:
        return [file for part in self.parts for file in part.files]

    def located(self, locate: Locate) -> Self:
        parts = (replace(part, files=tuple(map(locate, part.files))) for part in self.parts)
        return replace(self, parts=tuple(parts))


@dataclass(frozen=True)
class Annotations:
    """What a scan's own file says about its case."""

    label: str | None = None
    patient: str | None = None
    has_mask: bool = False
