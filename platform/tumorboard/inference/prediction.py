"""The answer for one scan."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from tumorboard.errors import TumorboardError
from tumorboard.inference.notebook import as_html
from tumorboard.inference.preview import Preview
from tumorboard.inference.result_files import result_files
from tumorboard.scans.choice import SeriesChoice
from tumorboard.scans.failures import in_brief
from tumorboard.scans.files import suffix_of
from tumorboard.scans.mask_files import SEG, EncodedMask, encoded_mask
from tumorboard.scans.scan import Grid
from tumorboard.storage import open_storage
from tumorboard.tasks import Findings


@dataclass(frozen=True)
class NearestCase:
    label: str
    distance: float
    """In standard deviations of the descriptor."""
    picture: np.ndarray | None = None


@dataclass(frozen=True, kw_only=True)
class Prediction(Findings):
    input: str
    version: str
    members: dict[str, float]
    """The weight of each member that ran. Those of one task sum to one."""
    uncertainty: float = 0.0
    """From 0 to 1; the largest over the tasks."""
    review_reasons: tuple[str, ...] = ()
    unfamiliar: bool = False
    notes: tuple[str, ...] = ()
    nearest: tuple[NearestCase, ...] = ()
    """Only when an explanation was asked for, like `grad_cam`."""
    grad_cam: np.ndarray | None = None
    """From 0 to 1, on the scan's own grid."""
    grid: Grid | None = None
    repairs: tuple[str, ...] = ()
    """What had to be put right to read the scan."""
    reference: str | None = None
    """The sequence on whose grid the mask lies, for a study of several."""
    chosen_series: tuple[SeriesChoice, ...] = ()
    """Which series or file was taken for each sequence, and why."""
    calibrate_regions: Callable[[np.ndarray], np.ndarray] | None = None
    preview: Preview | None = None

    def __repr__(self) -> str:
        """Short, and without the grid, whose header may name the patient and be saved with it."""
        shown = ("input", "label", "probabilities", "lesions", "not_assessable", "review_reasons")
        return f"Prediction({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    def _repr_html_(self) -> str:
        return as_html(self)

    @property
    def needs_review(self) -> bool:
        return bool(self.review_reasons)

    @cached_property
    def uncertainty_map(self) -> np.ndarray | None:
        """For a mask: 0 where the model is sure, and 1 where either answer is as likely."""
        if self.region_probabilities is None or self.calibrate_regions is None:
            return None
        chances = self.calibrate_regions(self.region_probabilities)
        return (2 * np.minimum(chances, 1 - chances)).max(0)

    def mask_files(self) -> dict[str, bytes]:
        """Content by suffix: PNG or NIfTI first, then DICOM SEG if the scan was DICOM."""
        return self.encoded_mask().files

    def encoded_mask(self) -> EncodedMask:
        """Those files, and the reason if the SEG could not be made."""
        if self.mask is None or self.grid is None or self.mask_labels is None:
            return EncodedMask({})
        return encoded_mask(self.mask, self.grid, self.mask_labels)

    def result_files(self, rtstruct: bool = False) -> EncodedMask:
        """The mask's files and, for DICOM, a report and on request an RTSTRUCT."""
        return result_files(self, rtstruct)

    def save_mask(self, file: str | Path) -> None:
        """Write the mask on the scan's own grid, in the format that the name's ending asks for."""
        if self.mask is None:
            raise TumorboardError(f"{file}: this answer has no mask to save.")
        above, name = open_storage(file).split()
        files, problem = self.result_files()
        formats = {".png": ".png", ".nii.gz": ".nii.gz", ".nii": ".nii.gz", ".dcm": SEG}
        endings = [ending for ending, kind in formats.items() if kind in files]
        if (ending := suffix_of(name)) not in endings:
            cause = (ending == ".dcm" and problem) or "this mask has no such format."
            raise TumorboardError(f"{file}: {cause} End the name with {' or '.join(endings)}.")
        content = files[formats[ending]]
        above.write(name, gzip.decompress(content) if ending == ".nii" else content)


@dataclass(frozen=True)
class Failure:
    input: str
    cause: str

    @classmethod
    def of(cls, name: str, error: Exception) -> "Failure":
        if isinstance(error, TumorboardError):
            return cls(name, f"{name}: {str(error).removeprefix(f'{name}: ')}")
        return cls(name, f"{name}: it could not be answered. {in_brief(error)}")
