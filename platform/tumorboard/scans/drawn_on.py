"""Which sequence of a study a mask was drawn on."""

import re
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import numpy as np

from tumorboard.scans.files import stem_of
from tumorboard.scans.formats.dicom_header import DicomHeader
from tumorboard.scans.geometry import resample
from tumorboard.scans.scan import Acquired, Grid, Scan
from tumorboard.scans.sequences import sequence_name
from tumorboard.scans.study import preference

Carry = Callable[[np.ndarray], np.ndarray]
"""From a mask on one sequence's grid to the same on its study's."""


def possible_grids(scan: Scan, mask: Path, series: Collection[str]) -> list[tuple[Grid, Carry]]:
    """Likeliest first: the series that the mask refers to, one that it names, the reference."""
    alignment = scan.alignment
    straightened = len(scan.grid.shape) == 3 and scan.grid.stored is not None
    if alignment is None or not (alignment.movements or straightened):
        return [(scan.grid, np.asarray)]
    named = set(map(sequence_name, re.split(r"[\W_]+", stem_of(mask))))

    def doubt(one: Acquired) -> tuple[int, ...]:
        return (
            _series_of(one.grid) not in series,
            one.channel not in named,
            one.channel != alignment.reference,
            preference(one.channel),
        )

    return [
        (one.grid, partial(resample, grid=one.grid, target=scan.grid, movement=one.movement))
        for one in sorted(alignment.acquired, key=doubt)
    ]


def _series_of(grid: Grid) -> str | None:
    header = grid.header
    return header.instances[0].get("SeriesInstanceUID") if isinstance(header, DicomHeader) else None
