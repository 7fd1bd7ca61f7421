"""The report's plots, each as an SVG image in a data URL."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from tumorboard.bundles.manifest import Panel
from tumorboard.inference.scoring import Scorecard
from tumorboard.tasks.classification import reliability
from tumorboard.tasks.segmentation import Segmentation

_MOST_IN_A_LEGEND = 10
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tumorboard",
    "text.parse_math": False,  # a class may have a dollar sign in its name
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}


@dataclass
class Chart:
    title: str
    caption: str = ""
    url: str = ""


@contextmanager
def _drawing(chart: Chart, across: str, up: str) -> Iterator[Any]:
    with matplotlib.rc_context(_STYLE):
        figure = Figure((4.6, 3.3), layout="constrained")
        axes = figure.add_subplot(xlabel=across, ylabel=up)
        yield axes
        if 0 < len(axes.get_legend_handles_labels()[1]) <= _MOST_IN_A_LEGEND:
            axes.legend(frameon=False, loc="upper right" if "loss" in up else "lower right")
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
    chart.url = f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"


def training_charts(panel: Panel) -> Iterator[Chart]:
    if curves := {one.name: one.training[0]["curve"] for one in panel.members if not one.inputs}:
        caption = "Solid on training batches, dashed on a few batches of validation cases."
        with _drawing(chart := Chart("Learning curves", caption), "share of steps", "loss") as axes:
            for name, curve in curves.items():
                steps, training, validation = np.array(curve, float).reshape(-1, 3).T
                shares, checked = steps / steps.max(initial=1), np.isfinite(validation)
                (line,) = axes.plot(shares, training, label=name)
                axes.plot(shares[checked], validation[checked], "--", color=line.get_color())
        yield chart
    if panel.search_progress:
        chart = Chart("The genetic search", "The best weights on each island.")
        with _drawing(chart, "generation", "validation loss") as axes:
            for island in panel.search_progress:
                axes.plot(range(1, len(island) + 1), island)
        yield chart


def result_charts(card: Scorecard) -> Iterator[Chart]:
    if isinstance(card.task, Segmentation):
        return _patient_charts(card.task, card)
    probabilities, truth = card.tallies().swapaxes(0, 1)
    return iter([_roc(card.task.outputs, probabilities, truth), _calibration(probabilities, truth)])


def _roc(classes: Sequence[str], probabilities: np.ndarray, truth: np.ndarray) -> Chart:
    from sklearn.metrics import auc, roc_curve

    chart = Chart("ROC", "Each class against the rest, with the area under its curve.")
    with _drawing(chart, "false positive rate", "true positive rate") as axes:
        axes.plot([0, 1], [0, 1], ":", color="grey")
        for name, chances, real in zip(classes, probabilities.T, truth.T, strict=True):
            if 0 < real.sum() < len(real):
                false, true, _ = roc_curve(real, chances)
                axes.plot(false, true, label=f" {name}: {auc(false, true):.3f}")
    return chart


def _calibration(probabilities: np.ndarray, truth: np.ndarray) -> Chart:
    right = truth[np.arange(len(truth)), probabilities.argmax(1)]
    cases, claimed, observed = reliability(probabilities.max(1), right)
    chart = Chart("Calibration", "Ten bins of confidence, with the number of cases in each.")
    with _drawing(chart, "confidence", "accuracy") as axes:
        axes.plot([0, 1], [0, 1], ":", color="grey")
        axes.plot(claimed, observed, "o-")
        for count, point in zip(cases, zip(claimed, observed, strict=True), strict=True):
            axes.annotate(f"{count:.0f}", point, (4, -11), textcoords="offset points")
    return chart


def _patient_charts(task: Segmentation, card: Scorecard) -> Iterator[Chart]:
    for name, values in task.by_patient(card.tallies(), card.patients).items():
        with _drawing(chart := Chart(f"{name} per patient"), "patients, in order", name) as axes:
            for region, column in zip(task.outputs, values.T, strict=True):
                axes.plot(np.sort(column[np.isfinite(column)]), "o", label=f" {region}", ms=4)
            axes.set_xticks([])
        yield chart
