"""The report's table and plots for classes. Arrays are (cases, classes)."""

from collections.abc import Sequence

import numpy as np

from tumorboard.tasks.exhibits import ExhibitRow, ExhibitTable, Plot, Series


def confusion_table(
    classes: Sequence[str], probabilities: np.ndarray, truth: np.ndarray, things: str = "scans"
) -> ExhibitTable:
    said = np.eye(len(classes))[probabilities.argmax(1)]
    confusion, rows = (truth.T @ said).astype(int), []
    for place, name in enumerate(classes):
        counts, called = confusion[place], said[:, place].sum()
        real = int(counts.sum())
        wholes = (real, called, (real + called) / 2)
        scores = [float(counts[place] / whole) if whole else None for whole in wholes]
        shades = [0, 0, 0, 0, *(counts / max(real, 1))]
        rows.append(ExhibitRow(name, [real, *scores, *counts.tolist()], shades))
    columns = ["True class", things.capitalize(), "Recall", "Precision", "F1"]
    return ExhibitTable(
        "Classes and confusion matrix", columns + [f"called {c}" for c in classes], rows
    )


def roc_plot(classes: Sequence[str], probabilities: np.ndarray, truth: np.ndarray) -> Plot:
    from sklearn.metrics import auc, roc_curve

    series = []
    for name, chances, real in zip(classes, probabilities.T, truth.T, strict=True):
        if 0 < real.sum() < len(real):
            false, true, _ = roc_curve(real, chances)
            series.append(Series(false, true, f"{name}: {auc(false, true):.3f}"))
    caption = (
        "Each class against the rest, with the area under its curve: 1 is best, 0.5 is chance."
    )
    axes = "false positive rate", "true positive rate"
    return Plot("ROC", *axes, series, caption, lines=True, diagonal=True)


def calibration_plot(
    cases: np.ndarray, claimed: np.ndarray, observed: np.ndarray, things: str
) -> Plot:
    """Takes what `reliability` gives."""
    series = [Series(claimed, observed, point_labels=[f"{count:.0f}" for count in cases])]
    caption = (
        f"Ten bins of confidence, with the number of {things} in each. Points below the line are "
        "too confident."
    )
    axes = "confidence", "accuracy"
    return Plot("Calibration", *axes, series, caption, lines=True, points=True, diagonal=True)
