"""What a task gives the report to show, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class ExhibitRow(NamedTuple):
    heading: str | int
    """A number stands for that patient, whom only the private report may name."""
    cells: Sequence[float | str | None]
    shades: Sequence[float] = ()
    """How strongly to tint each cell, from 0 to 1."""
    emphasised: bool = False


@dataclass(frozen=True)
class ExhibitTable:
    title: str
    columns: Sequence[str]
    rows: Sequence[ExhibitRow]
    note: str = ""


class Series(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    name: str | None = None
    point_labels: Sequence[str] = ()


@dataclass(frozen=True)
class Plot:
    title: str
    across: str
    up: str
    series: Sequence[Series]
    caption: str = ""
    lines: bool = False
    points: bool = False
    diagonal: bool = False
    categories: bool = False
    """The series share their x values, each of which stands for one thing, such as a patient."""
    top: float | None = None
    """The y axis goes from zero to this, so that it does not magnify small differences."""


Exhibit = ExhibitTable | Plot
