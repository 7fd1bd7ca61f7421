"""What a grid keeps of its DICOM files. Apart from the reader, so that it costs no import."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydicom import Dataset


@dataclass(frozen=True, eq=False)
class DicomHeader:
    instances: tuple["Dataset", ...]
    """The files' tags, without pixels or private tags."""
    frame_order: tuple[int, ...]
    """For each slice of the grid, its position among the frames of all the instances."""
