"""What an audit finds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from tumorboard.datasets.case import Case
from tumorboard.datasets.mask_scheme import MaskScheme
from tumorboard.datasets.problems import DataProblem
from tumorboard.errors import TumorboardError
from tumorboard.scans.channels import Channels


@dataclass(frozen=True)
class AuditedCase:
    case: Case
    group: int
    """Shared by the cases of one patient and by copies. A group never crosses a split."""
    leaked: bool
    """A supplied test case whose patient or copy is in the supplied training or validation part."""
    shape: tuple[int, ...]
    """Like `spacing` and `extent`, in RAS axis order for a volume."""
    spacing: tuple[float, ...] | None
    extent: tuple[int, ...]
    """The size in voxels of the box round all voxels above the scan's minimum."""
    modality: str | None
    intensity_range: tuple[float, float]
    signature: bytes
    typed_label: str | None = None
    """The label as the data spells it."""
    copy_signatures: tuple[bytes, ...] = ()
    digest: bytes = b""
    """Changes whenever the scan, its mask or the meaning of the mask's values does."""
    marked: bool | None = None
    """Whether its mask marks anything. None without a mask."""
    has_skull: bool | None = None
    """None for what is not an MR volume of a head or a brain."""

    def with_label(self, label: str) -> Self:
        return replace(self, case=replace(self.case, label=label))


@dataclass(frozen=True)
class Duplicates:
    """Cases that are copies of one picture."""

    cases: tuple[str, ...]
    exact: bool
    """All have the same pixels."""
    labels: tuple[str, ...]
    masks_differ: bool

    @property
    def conflict(self) -> bool:
        return len(self.labels) > 1 or self.masks_differ


@dataclass(frozen=True)
class LabelMapping:
    """How the masks of one source are read. It names no file and no patient."""

    source: str
    scheme: str
    labels: tuple[tuple[str, str], ...]
    """Each value or segment in the source, with the name of the set's label that it becomes."""
    masks: int = 0


@dataclass(frozen=True)
class Audit:
    layout: str
    cases: list[AuditedCase]
    classes: tuple[str, ...]
    mask_scheme: MaskScheme | None
    channels: Channels
    dimensions: int
    problems: list[DataProblem]
    skipped: int
    """Files that are not part of the data set, such as a README."""
    distinct_files: int
    """How many of the cases differ in their scans' bytes."""
    duplicates: list[Duplicates]
    notes: list[str]
    fingerprint: str
    label_mappings: tuple[LabelMapping, ...] = ()
    partly_labelled: int = 0
    """How many masks have voxels that are left out of the loss and the scores."""
    objections: tuple[str, ...] = ()
    """Faults of most cases, which can be reported but rule out training and scoring."""

    def without_cases(self) -> Self:
        """What another node needs in order to read any one case."""
        return replace(self, cases=[], problems=[], duplicates=[])

    def require_usable(self) -> None:
        if self.objections:
            raise TumorboardError(" ".join(self.objections))

    @property
    def task(self) -> str:
        tasks = {"classify": bool(self.classes), "segment": self.mask_scheme is not None}
        return "+".join(task for task, possible in tasks.items() if possible)

    @property
    def by_patient(self) -> bool:
        return all(c.case.patient is not None for c in self.cases)

    @property
    def patients(self) -> int | None:
        return len({c.case.patient for c in self.cases} - {None}) or None

    @property
    def groups(self) -> int:
        return len({c.group for c in self.cases})

    @property
    def class_counts(self) -> dict[str, int]:
        counts = Counter(c.case.label for c in self.cases)
        return {label: counts[label] for label in self.classes}

    @property
    def part_counts(self) -> dict[str, int]:
        """The split that the data itself supplies."""
        counts = Counter(c.case.part for c in self.cases)
        return {part: counts[part] for part in ("train", "validation", "test") if counts[part]}

    @property
    def conflicts(self) -> list[Duplicates]:
        return [duplicates for duplicates in self.duplicates if duplicates.conflict]

    @property
    def leaks(self) -> list[str]:
        return [c.case.name for c in self.cases if c.leaked]

    @property
    def sizes(self) -> dict[str, list[float]] | None:
        return _spread([c.shape for c in self.cases])

    @property
    def spacings(self) -> dict[str, list[float]] | None:
        return _spread([c.spacing for c in self.cases if c.spacing is not None])

    def to_json(self) -> dict[str, Any]:
        return {
            "task": self.task,
            "layout": self.layout,
            "cases": len(self.cases),
            "patients": self.patients,
            "groups": self.groups,
            "by_patient": self.by_patient,
            "classes": self.class_counts,
            "mask_scheme": self.mask_scheme.model_dump(mode="json") if self.mask_scheme else None,
            "label_mappings": [asdict(m) | {"labels": dict(m.labels)} for m in self.label_mappings],
            "partly_labelled": self.partly_labelled,
            "dimensions": self.dimensions,
            "channels": list(self.channels.names),
            "sizes": self.sizes,
            "spacings": self.spacings,
            "supplied_split": self.part_counts,
            "distinct_files": self.distinct_files,
            "skipped_files": self.skipped,
            "problems": [asdict(problem) for problem in self.problems],
            "objections": list(self.objections),
            "duplicates": [{"cases": list(d.cases), "exact": d.exact} for d in self.duplicates],
            "conflicts": [
                {"cases": list(d.cases), "labels": list(d.labels), "masks_differ": d.masks_differ}
                for d in self.conflicts
            ],
            "leaked_test_cases": self.leaks,
            "notes": self.notes,
            "fingerprint": self.fingerprint,
        }


def _spread(rows: Sequence[tuple[float, ...]]) -> dict[str, list[float]] | None:
    """The least, middle and greatest value along each axis."""
    if not rows:
        return None
    ordered = np.sort(np.array(rows), axis=0).round(4)
    return {
        "min": ordered[0].tolist(),
        "median": ordered[len(rows) // 2].tolist(),
        "max": ordered[-1].tolist(),
    }
