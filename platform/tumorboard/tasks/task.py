"""What a task must say about itself. Arrays are (outputs, *spatial), with no spatial axes for a
task that gives one answer a scan."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from tumorboard.preprocess.preprocessing import Placement
from tumorboard.scans.scan import Grid, Scan
from tumorboard.schema import Record

if TYPE_CHECKING:
    import torch

    from tumorboard.datasets.audit import Audit
    from tumorboard.datasets.case import Case

Scores = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What the tasks say about one scan. Each fills in its own fields."""

    label: str | None = None
    probabilities: dict[str, float] | None = None
    mask: np.ndarray | None = None
    """Label values on the scan's own grid."""
    mask_labels: dict[int, str] | None = None
    lesions: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Count, size and longest diameter for each region of the mask."""


class Task(Record):
    dense: ClassVar[bool]
    """Whether there is an answer for each voxel."""
    headline: ClassVar[str]
    """The score that tables show first."""
    further_scores: ClassVar[tuple[str, ...]]
    """The other scores that are single numbers, and so can be columns."""
    search_losses: ClassVar[tuple[str, ...]]
    """The losses that the weight search may use, the default first."""
    needs: ClassVar[str]
    """What the data must have, for error messages."""
    name: str

    @classmethod
    @abstractmethod
    def learnable(cls, audit: "Audit", training: Sequence["Case"]) -> Self | None:
        """The task that these training cases can teach, if any."""

    @property
    @abstractmethod
    def outputs(self) -> tuple[str, ...]:
        """A name for each channel of a member's output."""

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """What this task adds to a table of predictions."""

    @abstractmethod
    def has_truth(self, case: "Case") -> bool: ...

    @abstractmethod
    def truth(self, case: "Case", scan: Scan, audit: "Audit") -> np.ndarray:
        """The right output as booleans, on the scan's own grid."""

    @abstractmethod
    def to_prepared(self, values: np.ndarray, placement: Placement) -> np.ndarray: ...

    @abstractmethod
    def to_scan(self, values: np.ndarray, placement: Placement) -> np.ndarray: ...

    @abstractmethod
    def default_models(self, dimensions: int) -> list[dict[str, Any]]:
        """Members in the job file's form, those that repay a small budget first."""

    @abstractmethod
    def sampling_weights(self, amounts: np.ndarray) -> np.ndarray:
        """How often to draw each case, given (cases, outputs) sums of the truth."""

    @abstractmethod
    def loss(self, logits: "torch.Tensor", targets: "torch.Tensor") -> "torch.Tensor": ...

    @abstractmethod
    def activate(self, logits: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def findings(self, probabilities: np.ndarray, grid: Grid) -> dict[str, Any]:
        """This task's fields of `Findings`."""

    @abstractmethod
    def pool(self, scans: Sequence[Findings]) -> dict[str, Any]:
        """This task's fields of one answer for several scans of one patient or study."""

    @abstractmethod
    def tally(self, probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """The few numbers from one case that `scores` needs."""

    @abstractmethod
    def scores(self, tallies: np.ndarray, patients: np.ndarray) -> Scores: ...
