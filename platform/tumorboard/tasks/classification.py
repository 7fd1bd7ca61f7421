"""One class for each scan."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import Field

from tumorboard.datasets.names import class_key, is_healthy
from tumorboard.preprocess.preprocessing import Placement
from tumorboard.scans.scan import Grid, Scan
from tumorboard.tasks.task import Findings, Scores, Task

if TYPE_CHECKING:
    import torch

    from tumorboard.datasets.audit import Audit
    from tumorboard.datasets.case import Case

_BINS = 10


class Classification(Task):
    dense = False
    further_scores = (
        *("balanced_accuracy", "top_3_accuracy", "accuracy_pooled_by_patient", "kappa"),
        *("macro_f1", "sensitivity", "specificity", "calibration_error"),
    )
    search_losses = ("log_loss", "brier", "error")
    tolerance = 0.002
    most_disagreement = 0.5
    needs = "class labels, with at least two classes"
    auxiliary = "segment"
    heat_map = "grad_cam"

    name: Literal["classify"] = "classify"
    classes: tuple[str, ...]
    marked_shares: dict[str, float] = Field(default_factory=dict)
    """For each class that had masks in training, the share of them that marked anything."""
    by_patient: bool = False
    """The class is the patient's, so the headline score is of one pooled answer for each."""

    @classmethod
    def learnable(cls, audit: "Audit", training: Sequence["Case"]) -> Self | None:
        classes = sorted({case.label for case in training if case.label is not None})
        marked, marks = {one.case.name: one.marked for one in audit.cases}, defaultdict(list)
        for case in training:
            if case.label is not None and (mark := marked.get(case.name)) is not None:
                marks[case.label].append(mark)
        shares = {name: sum(marks[name]) / len(marks[name]) for name in sorted(marks)}
        task = cls(classes=tuple(classes), marked_shares=shares).for_labels_of(training)
        return task if len(classes) > 1 else None

    def for_labels_of(self, cases: Sequence["Case"]) -> Self:
        """Scored by patient, if that is whom these cases' labels belong to."""
        of_patients = all(case.patient_label for case in cases if case.label is not None)
        return self.model_copy(update={"by_patient": of_patients})

    @property
    def headline(self) -> str:  # type: ignore[override]
        return "accuracy_pooled_by_patient" if self.by_patient else "accuracy"

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.classes

    @property
    def columns(self) -> list[str]:
        return ["label", *(f"p_{name}" for name in self.classes)]

    def has_truth(self, case: "Case") -> bool:
        return case.label is not None

    def truth(self, case: "Case", scan: Scan, audit: "Audit") -> np.ndarray:
        return self.one_hot(case)

    def one_hot(self, case: "Case") -> np.ndarray:
        """All false for a class that the model never learned, so that the case counts as wrong."""
        label = str(case.label)
        alike = (name for name in self.classes if class_key(name) == class_key(label))
        # A stored bundle may have learned two spellings as two classes.
        own = label if label in self.classes else next(alike, None)
        return np.array([name == own for name in self.classes])

    def to_prepared(self, values: np.ndarray, placement: Placement) -> np.ndarray:
        return values.astype(np.float32)

    def to_scan(self, values: np.ndarray, placement: Placement) -> np.ndarray:
        return values

    def sampling_weights(self, amounts: np.ndarray) -> np.ndarray:
        # Halfway to balanced: rare classes are seen more, and priors are not thrown away.
        return amounts @ amounts.sum(0).clip(1) ** -0.5

    def loss(self, logits: "torch.Tensor", targets: "torch.Tensor") -> "torch.Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, targets, label_smoothing=0.03)

    def activate(self, logits: np.ndarray) -> np.ndarray:
        powers = np.exp(logits - logits.max())
        return powers / powers.sum()

    def findings(self, probabilities: np.ndarray, grid: Grid) -> dict[str, Any]:
        return self._named(probabilities)

    def pool(self, scans: Sequence[Findings]) -> dict[str, Any]:
        slices = [[*scan.probabilities.values()] for scan in scans if scan.probabilities]
        return self._named(self._pooled(np.array(slices)))

    def count(
        self,
        probabilities: np.ndarray,
        truth: np.ndarray,
        grid: Grid | None = None,
        distances: bool = True,
    ) -> np.ndarray:
        return np.stack([probabilities, truth])

    def shares(self, counts: np.ndarray, patients: np.ndarray) -> np.ndarray:
        if self.by_patient:
            counts, patients = self.pooled_counts(counts, patients)
        numbers = np.unique(patients, return_inverse=True)[1]
        right = counts[np.arange(len(counts)), 1, counts[:, 0].argmax(1)]
        return np.stack([np.bincount(numbers, right), np.bincount(numbers)])[..., None]

    def pooled_counts(
        self, counts: np.ndarray, patients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The counts and patients of one pooled answer for each patient and true class."""
        studies: dict[tuple[int, bytes], list[int]] = {}
        for case, patient in enumerate(patients):
            studies.setdefault((patient, counts[case, 1].tobytes()), []).append(case)
        pooled = [(self._pooled(counts[own, 0]), counts[own[0], 1]) for own in studies.values()]
        return np.array(pooled), np.array([patient for patient, _ in studies])

    def error(self, count: np.ndarray) -> float:
        probabilities, truth = count
        return float(2 - truth[probabilities.argmax()] - probabilities @ truth)

    def calibrated(self, probabilities: np.ndarray, slope: float, offset: float) -> np.ndarray:
        powers = (probabilities.clip(1e-7) / probabilities.max(0)) ** slope
        return powers / powers.sum(0)

    def hedged(self, probabilities: np.ndarray, share: float) -> np.ndarray:
        return (1 - share) * probabilities + share / len(probabilities)

    def uncertainty(self, probabilities: np.ndarray) -> float:
        entropy = -probabilities @ np.log(probabilities.clip(1e-12))
        return float(entropy / np.log(len(probabilities)))

    def difference(self, one: np.ndarray, other: np.ndarray) -> float:
        return float(np.abs(one - other).sum() / 2)

    def summary(self, amounts: np.ndarray) -> str:
        return self.classes[amounts.argmax()] if amounts.any() else "another class"

    def notes(self) -> list[str]:
        if self._healthy.any():
            return []
        return ["This model has no healthy class, so it cannot answer 'healthy'."]

    def as_served(
        self, probabilities: np.ndarray, calibrate: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        return calibrate(probabilities)

    def contradictions(self, findings: Findings) -> list[str]:
        """Names alone cannot say whether a class means a lesion, so the training masks decide."""
        if findings.label is None or findings.mask is None:
            return []
        healthy = self._healthy[self.classes.index(findings.label)]
        share = self.marked_shares.get(findings.label, 0 if healthy else 1)
        if findings.mask.any():
            if share == 0 or (healthy and share < 0.5):
                return [f"The class is '{findings.label}', but a lesion is drawn."]
        # With no healthy class to give instead, an empty mask may be a patient's clear slice.
        elif share >= (0.5 if self._healthy.any() else 0.9):
            return [f"The class is '{findings.label}', but the mask is empty."]
        return []

    def baseline(self, counts: np.ndarray, patients: np.ndarray) -> tuple[str, np.ndarray]:
        scored = self.pooled_counts(counts, patients)[0] if self.by_patient else counts
        commonest = scored[:, 1].sum(0).argmax()
        constant = counts.copy()
        constant[:, 0] = np.eye(len(self.classes))[commonest]
        return f"always giving the commonest class, '{self.classes[commonest]}'", constant

    def scores(self, counts: np.ndarray, patients: np.ndarray) -> Scores:
        probabilities, truth = counts[:, 0], counts[:, 1].astype(bool)
        said = np.eye(len(self.classes), dtype=bool)[probabilities.argmax(1)]
        right, hits, present = (said & truth).any(1), (said & truth).sum(0), truth.sum(0) > 0
        recall = hits[present] / truth.sum(0)[present]
        involved = present | said.any(0)
        by_chance = said.mean(0) @ truth.mean(0)
        top_3 = np.take_along_axis(truth, np.argsort(-probabilities, 1, "stable")[:, :3], 1)
        sick, flagged = ~truth[:, self._healthy].any(1), ~said[:, self._healthy].any(1)
        pooled, _ = self.pooled_counts(counts, patients)
        return {
            "accuracy": float(right.mean()),
            "balanced_accuracy": _mean(recall),
            "top_3_accuracy": _mean(top_3.max(1)),
            "accuracy_pooled_by_patient": _mean(
                pooled[np.arange(len(pooled)), 1, pooled[:, 0].argmax(1)]
            ),
            "kappa": float((right.mean() - by_chance) / (1 - by_chance)) if by_chance < 1 else None,
            "macro_f1": _mean(2 * hits[involved] / (said.sum(0) + truth.sum(0))[involved]),
            "sensitivity": _mean(flagged[sick]) if self._healthy.any() else None,
            "specificity": _mean(~flagged[~sick]),
            "calibration_error": _calibration_error(probabilities.max(1), right),
            "recall": dict(zip(compress(self.classes, present), recall.tolist(), strict=True)),
            "cases_of_unknown_classes": int((~truth.any(1)).sum()),
        }

    @property
    def _healthy(self) -> np.ndarray:
        return np.array([is_healthy(name) for name in self.classes])

    def _named(self, probabilities: np.ndarray) -> dict[str, Any]:
        return {
            "label": self.classes[probabilities.argmax()],
            "probabilities": dict(zip(self.classes, probabilities.tolist(), strict=True)),
        }

    def _pooled(self, slices: np.ndarray) -> np.ndarray:
        if self.by_patient:  # every slice was taught the patient's class
            return slices.mean(0)
        # Most slices of a sick patient look healthy, and must not outvote those with a finding.
        with_finding = ~self._healthy[slices.argmax(1)]
        return (slices[with_finding] if with_finding.any() else slices).mean(0)


def reliability(confidence: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(3, bins): the cases, their mean confidence and their accuracy, in each bin with any."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    cases, *sums = (np.bincount(bins, values) for values in (None, confidence, right))
    return np.stack([cases[cases > 0], *(one[cases > 0] / cases[cases > 0] for one in sums)])


def _calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    cases, claimed, observed = reliability(confidence, right)
    return float(np.average(np.abs(claimed - observed), weights=cases))


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if values.size else None
