"""The answer for one scan."""

from dataclasses import dataclass

from tumorboard.scans import encode_mask
from tumorboard.scans.scan import Grid
from tumorboard.tasks import Findings


@dataclass(frozen=True, kw_only=True)
class Prediction(Findings):
    input: str
    version: str
    members: dict[str, float]
    """The weight of each member that ran. Those of one task sum to one."""
    grid: Grid | None = None
    repairs: tuple[str, ...] = ()
    """What had to be put right to read the scan."""

    def mask_files(self) -> dict[str, bytes]:
        """Content by suffix: PNG or NIfTI first, then DICOM SEG if the scan was DICOM."""
        if self.mask is None or self.grid is None or self.mask_labels is None:
            return {}
        return encode_mask(self.mask, self.grid, self.mask_labels)


@dataclass(frozen=True)
class Failure:
    input: str
    cause: str
