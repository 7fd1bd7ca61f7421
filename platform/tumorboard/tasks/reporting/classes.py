"""The report on classes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tumorboard.datasets.audited import AuditedCase
from tumorboard.datasets.case import Case
from tumorboard.datasets.names import is_healthy
from tumorboard.tasks.classification import Classification, reliability
from tumorboard.tasks.classification_exhibits import calibration_plot, confusion_table, roc_plot
from tumorboard.tasks.exhibits import Exhibit
from tumorboard.tasks.reporting.reporter import Measure, Reporter, patient_sums

_MOST_MISTAKES_NAMED = 3
_HIGHER = "Higher is better; 1 is perfect."


class ClassReporter(Reporter[Classification]):
    title = "Classes"
    failure = "the wrong class"

    def measures(self, counts: np.ndarray, patients: np.ndarray, unit: str) -> Iterator[Measure]:
        by_scan, pooled = (
            self.task.model_copy(update={"by_patient": False}).shares(*cases)
            for cases in ((counts, patients), self.task.pooled_counts(counts, patients))
        )
        accuracies = [
            Measure("Accuracy", f"The share of scans given the right class. {_HIGHER}", by_scan),
            Measure(
                f"Accuracy by {unit}",
                f"The share of {unit}s whose pooled scans give the right class. {_HIGHER}",
                pooled,
            ),
        ]
        if self.task.by_patient:
            accuracies = [accuracies[1], accuracies[0]._replace(name="Accuracy by scan")]
        yield from accuracies[: 1 if np.array_equal(by_scan, pooled) else 2]

        counts, patients, things = self._scored(counts, patients, unit)
        said, truth = np.eye(counts.shape[2])[counts[:, 0].argmax(1)], counts[:, 1]
        recalls = patient_sums(np.stack([said * truth, truth]), patients)
        meaning = f"The mean of the classes' recalls, so a rare class counts in full. {_HIGHER}"
        yield Measure("Balanced accuracy", meaning, recalls)
        meaning = f"For each class, balances {things} missed with false alarms. {_HIGHER}"
        f1 = patient_sums(np.stack([2 * said * truth, said + truth]), patients)
        yield Measure("Macro F1", meaning, f1)
        if any(healthy := [is_healthy(name) for name in self.task.classes]):
            well, cleared = (one[:, healthy].any(1, keepdims=True) for one in (truth, said))
            for name, which, real, called in (
                ("Sensitivity", "with a finding that are not", ~well, ~cleared),
                ("Specificity", "with no finding that are", well, cleared),
            ):
                meaning = f"The share of {things} {which} called healthy. {_HIGHER}"
                yield Measure(
                    name, meaning, patient_sums(np.stack([real & called, real]), patients)
                )
        for place, name in enumerate(self.task.classes):
            meaning = f"The share of this class's {things} that are called so. Higher is better."
            yield Measure(f"Recall: {name}", meaning, recalls[..., [place]])

    def weaknesses(self, counts: np.ndarray, patients: np.ndarray, unit: str) -> Iterator[str]:
        counts, _, things = self._scored(counts, patients, unit)
        classes, truth = self.task.classes, counts[:, 1].astype(int)
        confusion = truth.T @ np.eye(len(classes), dtype=int)[counts[:, 0].argmax(1)]
        np.fill_diagonal(confusion, 0)
        for place in np.argsort(-confusion, axis=None, kind="stable")[:_MOST_MISTAKES_NAMED]:
            real, said = divmod(int(place), len(classes))
            if wrong := confusion[real, said]:
                yield (
                    f"'{classes[real]}' was called '{classes[said]}' in {wrong} of its "
                    f"{truth[:, real].sum()} {things}."
                )
        if unknown := np.count_nonzero(~truth.any(1)):
            yield f"The model never learned the class of {unknown} of the {len(truth)} {things}."

    def exhibits(self, counts: np.ndarray, patients: np.ndarray, unit: str) -> Iterator[Exhibit]:
        counts, _, things = self._scored(counts, patients, unit)
        probabilities, truth = counts.swapaxes(0, 1)
        right = truth[np.arange(len(truth)), probabilities.argmax(1)]
        yield confusion_table(self.task.classes, probabilities, truth, things)
        yield roc_plot(self.task.classes, probabilities, truth)
        cases, claimed, observed = reliability(probabilities.max(1), right)
        yield calibration_plot(cases, claimed, observed, things)

    def failed(self, count: np.ndarray) -> bool:
        return not count[1, count[0].argmax()]

    def caption(self, counts: np.ndarray, shown: int, case: Case, unit: str) -> str | None:
        if self.score(counts) == 1:
            return None
        chances, wrong = counts[shown, 0], sum(map(self.failed, counts))
        text = f"{case.label}, called {self.task.classes[chances.argmax()]} ({chances.max():.2f})."
        return text + f" Wrong in {wrong} of this {unit}'s {len(counts)} scans." * (len(counts) > 1)

    def rows(self, count: np.ndarray, audited: AuditedCase) -> list[dict[str, Any]]:
        classes, chances = self.task.classes, count[0].tolist()
        row = {"true_label": audited.case.label, "predicted_label": classes[count[0].argmax()]}
        return [row | {f"p_{name}": p for name, p in zip(classes, chances, strict=True)}]

    def for_labels_of(self, cases: Sequence[Case]) -> Classification:
        return self.task.for_labels_of(cases)

    def _scored(
        self, counts: np.ndarray, patients: np.ndarray, unit: str
    ) -> tuple[np.ndarray, np.ndarray, str]:
        """The counts and patients of whatever the labels belong to, and its name."""
        if self.task.by_patient:
            return *self.task.pooled_counts(counts, patients), f"{unit}s"
        return counts, patients, "scans"
