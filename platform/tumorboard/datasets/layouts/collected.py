"""What a layout makes of a tree, before any pixels are read."""

from dataclasses import dataclass, field
from pathlib import Path

from tumorboard.datasets.case import Case
from tumorboard.datasets.mask_scheme import MaskScheme
from tumorboard.datasets.problems import DataProblem, ProblemKind


@dataclass
class Collected:
    cases: list[Case] = field(default_factory=list)
    problems: list[DataProblem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    choices: list[str] = field(default_factory=list)
    """For each study with more than one series of a sequence, which was taken and why."""
    scheme: MaskScheme | None = None
    """What the masks' values mean, where the layout says."""
    accounted: set[Path] = field(default_factory=set)
    """Files that are no case's scan or mask, yet were used or reported: they are not "skipped"."""

    def complain(self, file: str, kind: ProblemKind, cause: str, fix: str, *paths: Path) -> None:
        self.problems.append(DataProblem(file, kind, cause, fix))
        self.accounted.update(paths)
