"""What a task must say about itself. Arrays are (outputs, *spatial), with no spatial axes for a
task that gives one answer a scan."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from tumorboard.preprocess.preprocessing import Placement
from tumorboard.scans.each_lesion import Lesion
from tumorboard.scans.scan import Grid, Scan
from tumorboard.schema import Record

if TYPE_CHECKING:
    import torch

    from tumorboard.datasets.audit import Audit
    from tumorboard.datasets.case import Case
    from tumorboard.tasks.mask_decodings import MaskDecodings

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
    each_lesion: dict[str, tuple[Lesion, ...]] = field(default_factory=dict)
    """For each region, its largest lesions, largest first."""
    region_probabilities: np.ndarray | None = None
    """(regions, *grid), before calibration."""
    not_assessable: dict[str, str] = field(default_factory=dict)
    """The regions that this scan cannot show, and why. They are not among the `lesions`."""
    expected_dice: float | None = None
    """How well the mask is likely to match an expert's."""
    missing_sequences: tuple[str, ...] = ()


class Task(Record):
    dense: ClassVar[bool]
    """Whether there is an answer for each voxel."""
    headline: ClassVar[str]
    """The score that tables show first."""
    further_scores: ClassVar[tuple[str, ...]]
    """The other scores that are single numbers, and so can be columns."""
    search_losses: ClassVar[tuple[str, ...]]
    """The losses that the weight search may use, the default first."""
    tolerance: ClassVar[float]
    """How much of the headline score may be given up for speed."""
    most_disagreement: ClassVar[float]
    """Members whose `difference` is above this send a scan to review."""
    needs: ClassVar[str]
    """What the data must have, for error messages."""
    heat_map: ClassVar[str] = "uncertainty"
    """Which map explains an answer: "uncertainty" or "grad_cam"."""
    auxiliary: ClassVar[str | None] = None
    """Another task, whose truth a network may learn as well to do this one better."""
    sliding_window: ClassVar[bool] = False
    """Whether a volume keeps its resolution and is seen in windows, or is shrunk to fit one."""
    mirror_averaging: ClassVar[bool] = False
    """Whether averaging in the answer for the mirror image repays its cost."""
    member_suffix: ClassVar[str] = ""
    """Ends the names of the planner's members in a run of several tasks."""
    pretrained_rate: ClassVar[float] = 1e-3
    """The learning rate for a pretrained convolutional network."""
    described_by_answer: ClassVar[bool] = False
    """Whether similar cases are better found by what the members see than by the image."""
    quality_prior: ClassVar[tuple[float, ...]] = ()
    """The parameters of `expected_quality`, before validation has moved them."""
    review_share: ClassVar[float] = 0.04
    """The share of answers, those of least expected quality, that go to review."""
    review_limits: ClassVar[tuple[float, float]] = (0.5, 0.85)
    """An expected quality under the first is always reviewed, and one over the second never."""
    likely_wrong: ClassVar[str] = "The class is in doubt."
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
    def count(
        self,
        probabilities: np.ndarray,
        truth: np.ndarray,
        grid: Grid | None = None,
        distances: bool = True,
    ) -> np.ndarray:
        """The few numbers from one case that `scores` needs. Some need the grid."""

    @abstractmethod
    def scores(self, counts: np.ndarray, patients: np.ndarray) -> Scores: ...

    @abstractmethod
    def shares(self, counts: np.ndarray, patients: np.ndarray) -> np.ndarray:
        """(2, patients, parts): the headline score's numerators and denominators."""

    @abstractmethod
    def error(self, count: np.ndarray) -> float:
        """How wrong one case is, for choosing which of a patient's scans to show."""

    @abstractmethod
    def calibrated(self, probabilities: np.ndarray, slope: float, offset: float) -> np.ndarray: ...

    @abstractmethod
    def hedged(self, probabilities: np.ndarray, share: float) -> np.ndarray:
        """With this share of any confident claim withdrawn."""

    @abstractmethod
    def uncertainty(self, probabilities: np.ndarray) -> float:
        """From 0 for a sure answer to 1."""

    @abstractmethod
    def difference(self, one: np.ndarray, other: np.ndarray) -> float:
        """From 0 for equal answers to 1."""

    @abstractmethod
    def summary(self, amounts: np.ndarray) -> str:
        """A case's truth in a few words, from its sum in each output."""

    @property
    def enhancing_outputs(self) -> list[int]:
        """Those that mark where contrast is taken up."""
        return []

    def not_assessable(self, missing: Sequence[str]) -> dict[str, str]:
        """The outputs that cannot be told without these sequences, and why."""
        return {}

    def assessable(self, probabilities: np.ndarray, missing: Sequence[str]) -> np.ndarray:
        """Without the members' guesses at those outputs."""
        return probabilities

    def qualified(self, findings: dict[str, Any], missing: Sequence[str]) -> dict[str, Any]:
        """These `findings`, with no claim about those outputs."""
        return findings

    def assessable_count(self, count: np.ndarray, missing: Sequence[str]) -> np.ndarray:
        """This `count`, with those outputs left out of the scores."""
        return count

    def decodings(self, spacing: Sequence[float] | None) -> list[Self]:
        """This task with each way of turning probabilities into an answer, the soundest first."""
        return [self]

    def decoding_search(self, spacing: Sequence[float] | None) -> "MaskDecodings | None":
        """The decodings that the genetic search may choose from, if there is a choice."""
        return None

    def describe(self, probabilities: np.ndarray, thumbnail: np.ndarray) -> np.ndarray:
        """A scan's place in the knowledge base, where the task is `described_by_answer`."""
        return probabilities

    def quality(self, count: np.ndarray) -> float:
        """From 0 for a wrong answer to 1."""
        return max(0.0, 1 - self.error(count))

    def quality_signs(self, fused: np.ndarray, members: Sequence[np.ndarray]) -> np.ndarray:
        """What tells of an answer's quality without the truth."""
        return fused.max(keepdims=True)

    def expected_quality(
        self,
        signs: np.ndarray,
        parameters: Sequence[float],
        qualities: np.ndarray,
        amounts: np.ndarray,
    ) -> float:
        """`qualities` and `amounts` are those of the nearest known cases."""
        return float(signs[0])

    def with_quality(self, expected: float) -> dict[str, Any]:
        """The fields of `Findings` that state it."""
        return {}

    def cleaned(self, probabilities: np.ndarray) -> np.ndarray:
        """The part of decoding that is done on the members' grid."""
        return probabilities

    def patient_losses(self, counts: np.ndarray, patients: np.ndarray) -> np.ndarray:
        """What a decoding is chosen by."""
        above, below = self.shares(counts, patients)
        return (below - above).sum(1)

    def notes(self) -> list[str]:
        """What a user should know about every answer."""
        return []

    def as_served(
        self, probabilities: np.ndarray, calibrate: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Uncalibrated by default, as `decodings` are chosen on the probabilities as they are."""
        return self.cleaned(probabilities)

    def contradictions(self, findings: Findings) -> list[str]:
        """Reasons for review, where this task's answer does not fit what the others found."""
        return []

    def baseline(self, counts: np.ndarray, patients: np.ndarray) -> tuple[str, np.ndarray] | None:
        """The best answer that ignores the scan: what it is, and its counts on these cases."""
        return None
