"""One labelled scan of a data set."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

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

    def located(self, locate: Locate) -> Self:
        """With the paths at which this machine can read its files."""
        return replace(
            self, source=self.source.located(locate), mask=self.mask and locate(self.mask)
        )
