"""One labelled scan of a data set."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from tumorboard.datasets.mask_reading import MaskReading
from tumorboard.scans.scan import ScanSource
from tumorboard.workers import Locate

SplitPart = Literal["train", "validation", "test"]


@dataclass(frozen=True)
class Case:
    name: str
    """Unique in its data set, and the same wherever the data set is copied to."""
    source: ScanSource
    mask: Path | None = None
    label: str | None = None
    patient: str | None = None
    part: SplitPart | None = None
    """The side of a split that the data itself puts the case on."""
    label_scheme: str | None = None
    """The scheme that the data names for this case's mask alone."""
    mask_reading: MaskReading = field(default_factory=MaskReading)
    lesion_free: bool = False
    """It has no mask, and its class says that an empty one would be right."""
    patient_label: bool = False
    """The label is the patient's, as a genotype is, and no one scan need show it."""
    columns: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """Its row of the data's table, by heading."""

    def reading(self, **changes: Any) -> Self:
        """With these changes to how its mask is read."""
        return replace(self, mask_reading=replace(self.mask_reading, **changes))

    def located(self, locate: Locate) -> Self:
        """With the paths at which this machine can read its files."""
        return replace(
            self, source=self.source.located(locate), mask=self.mask and locate(self.mask)
        )
