"""One class for each scan."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from tumorboard.preprocess.preprocessing import Placement
from tumorboard.scans.scan import Grid, Scan
from tumorboard.tasks.task import Findings, Scores, Task

if TYPE_CHECKING:
    import torch

    from tumorboard.datasets.audit import Audit
    from tumorboard.datasets.case import Case

_HEALTHY = re.compile(r"^(0|no|none|neg|(no|non)[\W_]*tumou?r.*|_?(normal|healthy|negative).*)$")


class Classification(Task):
    dense = False
    headline = "accuracy"
    search_losses = ("log_loss", "brier", "error")
    needs = "class labels, with at least two classes"

    name: Literal["classify"] = "classify"
    classes: tuple[str, ...]

    @classmethod
    def learnable(cls, audit: "Audit", training: Sequence["Case"]) -> Self | None:
        classes = sorted({case.label for case in training if case.label is not None})
        return cls(classes=tuple(classes)) if len(classes) > 1 else None

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.classes

    @property
    def columns(self) -> list[str]:
        return ["label", *(f"p_{name}" for name in self.classes)]

    def has_truth(self, case: "Case") -> bool:
        return case.label is not None

    def truth(self, case: "Case", scan: Scan, audit: "Audit") -> np.ndarray:
        """All false for a class that the model never learned, so that the case counts as wrong."""
        return np.array([name.casefold() == str(case.label).casefold() for name in self.classes])

    def to_prepared(self, values: np.ndarray, placement: Placement) -> np.ndarray:
        return values.astype(np.float32)

    def to_scan(self, values: np.ndarray, placement: Placement) -> np.ndarray:
        return values

    def default_models(self, dimensions: int) -> list[dict[str, Any]]:
        if dimensions == 3:
            return [{"model": "monai/ResNet"}, {"model": "timm/mobilenetv2_100"}]
        names = ["efficientnet_b0", "mobilenetv2_100", "resnet18", "mobilenetv3_large_100"]
        return [{"model": f"timm/{name}"} for name in names]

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

    def tally(self, probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return np.stack([probabilities, truth])

    def scores(self, tallies: np.ndarray, patients: np.ndarray) -> Scores:
        probabilities, truth = tallies[:, 0], tallies[:, 1].astype(bool)
        right = truth[np.arange(len(truth)), probabilities.argmax(1)]
        recall = {
            name: float(right[of_class].mean())
            for name, of_class in zip(self.classes, truth.T, strict=True)
            if of_class.any()
        }
        studies: dict[tuple[int, bytes], list[int]] = {}
        for case, patient in enumerate(patients):
            studies.setdefault((patient, truth[case].tobytes()), []).append(case)
        pooled = [
            truth[cases[0], self._pooled(probabilities[cases]).argmax()]
            for cases in studies.values()
        ]
        return {
            "accuracy": float(right.mean()),
            "balanced_accuracy": float(np.mean([*recall.values()])) if recall else None,
            "accuracy_pooled_by_patient": float(np.mean(pooled)),
            "recall": recall,
            "cases_of_unknown_classes": int((~truth.any(1)).sum()),
        }

    def _named(self, probabilities: np.ndarray) -> dict[str, Any]:
        return {
            "label": self.classes[probabilities.argmax()],
            "probabilities": dict(zip(self.classes, probabilities.tolist(), strict=True)),
        }

    def _pooled(self, slices: np.ndarray) -> np.ndarray:
        # Most slices of a sick patient look healthy, and must not outvote those with a finding.
        healthy = np.array([bool(_HEALTHY.match(name.lower())) for name in self.classes])
        with_finding = ~healthy[slices.argmax(1)]
        return (slices[with_finding] if with_finding.any() else slices).mean(0)
