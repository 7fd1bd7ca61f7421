"""Checking from the images that each label is the tissue that its scheme says."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tumorboard.datasets.tissues import Tissue
from tumorboard.scans.scan import Scan

_MOST_LABELS = 16
_LEAST_VOXELS = 20
_CLEARLY_DARKER = 0.85
# The share of a label's surface that touches the background.
_ENCLOSED = 0.25
_EXPOSED = 0.5

Quartiles = tuple[float, ...]


@dataclass(frozen=True)
class LabelMeasures:
    voxels: int
    exposure: float
    """The share of its surface that touches the background."""
    enhancement: Quartiles | None
    """The quartiles of its signal on T1c. Blood is bright before contrast too, so that signal is
    divided by T1 where there is one."""


Measures = Mapping[int, LabelMeasures]
Tissues = Mapping[int, Tissue | None]


def measure_labels(
    labels: np.ndarray, values: Collection[int], scan: Scan
) -> dict[int, LabelMeasures]:
    if not 1 < len(values) <= _MOST_LABELS:
        return {}
    places = np.nonzero(labels)
    own = labels[places]
    surface, exposed = np.zeros((2, own.size), np.uint8)
    for axis, size in enumerate(labels.shape):
        for step in (-1, 1):
            moved = (places[axis] + step).clip(0, size - 1)
            neighbours = labels[(*places[:axis], moved, *places[axis + 1 :])]
            surface += neighbours != own
            exposed += neighbours == 0
    signals = {
        name: image[places].astype(np.float32) - image.min()
        for name, image in zip(scan.channels, scan.array, strict=True)
        if name in ("t1ce", "t1")
    }
    if {"t1ce", "t1"} <= signals.keys():
        signals["t1ce"] /= signals["t1"].clip(1e-6)

    def measured(inside: np.ndarray) -> LabelMeasures:
        quartiles = None
        if "t1ce" in signals:
            quartiles = tuple(np.percentile(signals["t1ce"][inside], (25, 50, 75)).tolist())
        exposure = float(exposed[inside].sum() / surface[inside].sum())
        return LabelMeasures(int(inside.sum()), exposure, quartiles)

    return {value: measured(own == value) for value in values}


def label_fault(measures: Measures, tissues: Tissues) -> str | None:
    """Why the labels cannot be these tissues, if the images show it."""
    if any(_is_darker(own, other) for own, other in _comparisons(measures, tissues)):
        return "its enhancing tumour is darker on T1c than the rest of the tumour, allowing for T1"
    oedema, core = (_largest(measures, tissues, t) for t in ("oedema", "non_enhancing_core"))
    if oedema and core and oedema.exposure < _ENCLOSED and core.exposure > _EXPOSED:
        return "its oedema lies inside its tumour core"
    return None


def is_confirmed(measures: Measures, tissues: Tissues) -> bool:
    """Whether the images speak for these tissues, which is more than not speaking against them."""
    brighter = [_is_darker(other, own) for own, other in _comparisons(measures, tissues)]
    return bool(brighter) and all(brighter) and not label_fault(measures, tissues)


def _comparisons(measures: Measures, tissues: Tissues) -> Iterator[tuple[Quartiles, Quartiles]]:
    """Enhancing tumour's signal with that of each other tissue."""
    enhancing = _largest(measures, tissues, "enhancing")
    for tissue in ("non_enhancing_core", "cyst", "oedema"):
        other = _largest(measures, tissues, tissue)
        if enhancing and enhancing.enhancement and other and other.enhancement:
            yield enhancing.enhancement, other.enhancement


def _is_darker(one: Quartiles, other: Quartiles) -> bool:
    """By a margin, and by more than the two vary within themselves."""
    return one[1] < _CLEARLY_DARKER * other[1] and one[2] < other[0]


def _largest(measures: Measures, tissues: Tissues, tissue: str) -> LabelMeasures | None:
    own = (m for v, m in measures.items() if tissues.get(v) == tissue and m.voxels >= _LEAST_VOXELS)
    return max(own, key=lambda m: m.voxels, default=None)
