"""The report's plots, each as an SVG image in a data URL."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator

from tumorboard.bundles.manifest import Panel
from tumorboard.reports.case_pictures import COLOURS
from tumorboard.reports.facts import LEAST_GAIN_DRAWN, search_gain
from tumorboard.tasks.exhibits import Plot

_MOST_IN_A_LEGEND = 10
_MARKERS = "ox+^s"
"""Of several shapes, so that points in the same place do not hide each other."""
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tumorboard",
    "text.parse_math": False,  # a class may have a dollar sign in its name
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 10,
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": cycler(color=COLOURS),  # a region has one colour throughout
}


@dataclass
class Chart:
    title: str
    caption: str = ""
    url: str = ""


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


@contextmanager
def _drawing(chart: Chart, across: str, up: str) -> Iterator[Any]:
    with matplotlib.rc_context(_STYLE):
        figure = Figure((4.6, 3.6), layout="constrained")
        axes = figure.add_subplot(xlabel=across, ylabel=up)
        yield axes
        if 0 < len(axes.get_legend_handles_labels()[1]) <= _MOST_IN_A_LEGEND:
            figure.legend(frameon=False, loc="outside upper center", ncols=2)
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
    chart.url = data_url(file.getvalue(), "svg+xml")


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
    if panel.search_progress and (gain := search_gain(panel)) >= LEAST_GAIN_DRAWN:
        caption = f"The least loss on each island. The search lowered it by {gain:.1%}."
        chart = Chart("The genetic search", caption)
        with _drawing(chart, "generation", "the search's own loss") as axes:
            for island in panel.search_progress:
                axes.plot(range(1, len(island) + 1), island)
            axes.set_ylim(0, 1.1 * max(map(max, panel.search_progress)))
        yield chart


def drawn(plot: Plot) -> Chart:
    with _drawing(chart := Chart(plot.title, plot.caption), plot.across, plot.up) as axes:
        if plot.diagonal:
            axes.plot([0, 1], [0, 1], ":", color="grey")
        if plot.categories:
            heights = np.array([one.y for one in plot.series])
            ends = np.fmin.reduce(heights), np.fmax.reduce(heights)
            axes.vlines(plot.series[0].x, *ends, "lightgrey", zorder=1)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        for one, marker in zip(plot.series, cycle(_MARKERS)):
            # The space: matplotlib leaves out of the legend a name that starts with "_".
            label = one.name and f" {one.name}"
            axes.plot(one.x, one.y, marker * plot.points + "-" * plot.lines, label=label, ms=5)
            for text, *point in zip(one.point_labels, one.x, one.y, strict=False):
                axes.annotate(text, point, (4, -11), textcoords="offset points")
        if plot.top is not None:
            axes.set_ylim(-0.04 * plot.top, 1.04 * plot.top)
    return chart
