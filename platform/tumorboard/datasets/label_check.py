"""Checking from the images that each label is the tissue that its scheme says."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from tumorboard.datasets.tissues import Tissue
from tumorboard.scans.scan import Scan

_MOST_LABELS = 16
_LEAST_VOXELS = 20
# Enhancing tumour's signal as a multiple of the brightest other tissue's.
_CLEARLY_DARKER = 0.85
_CLEARLY_BRIGHTER = 1.1
# The share of a label's surface that touches the background.
_ENCLOSED = 0.25
_EXPOSED = 0.5


@dataclass(frozen=True)
class LabelMeasures:
    voxels: int
    exposure: float
    """The share of its surface that touches the background."""
    t1ce: float | None
    """The median signal above the image's least."""
    t1: float | None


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

    def measured(inside: np.ndarray) -> LabelMeasures:
        medians = {name: float(np.median(signal[inside])) for name, signal in signals.items()}
        exposure = float(exposed[inside].sum() / surface[inside].sum())
        return LabelMeasures(int(inside.sum()), exposure, medians.get("t1ce"), medians.get("t1"))

    return {value: measured(own == value) for value in values}


def label_fault(measures: Measures, tissues: Tissues) -> str | None:
    """Why the labels cannot be these tissues, if the images show it."""
    if (contrast := _contrast(measures, tissues)) is not None and contrast < _CLEARLY_DARKER:
        return "its enhancing tumour is darker on T1c than the rest of the tumour, allowing for T1"
    oedema, core = (_largest(measures, tissues, t) for t in ("oedema", "non_enhancing_core"))
    if oedema and core and oedema.exposure < _ENCLOSED and core.exposure > _EXPOSED:
        return "its oedema lies inside its tumour core"
    return None


def is_confirmed(measures: Measures, tissues: Tissues) -> bool:
    """Whether the images speak for these tissues, which is more than not speaking against them."""
    bright = (_contrast(measures, tissues) or 0) > _CLEARLY_BRIGHTER
    return bright and not label_fault(measures, tissues)


def _contrast(measures: Measures, tissues: Tissues) -> float | None:
    enhancing = _largest(measures, tissues, "enhancing")
    others = (_largest(measures, tissues, t) for t in ("non_enhancing_core", "cyst", "oedema"))
    ratios = []
    for other in others:
        if enhancing and enhancing.t1ce is not None and other and other.t1ce:
            ratio = enhancing.t1ce / other.t1ce
            # Blood is bright before contrast too, so the signal is taken relative to T1.
            if enhancing.t1 and other.t1:
                ratio *= other.t1 / enhancing.t1
            ratios.append(ratio)
    return min(ratios, default=None)


def _largest(measures: Measures, tissues: Tissues, tissue: str) -> LabelMeasures | None:
    own = (m for v, m in measures.items() if tissues.get(v) == tissue and m.voxels >= _LEAST_VOXELS)
    return max(own, key=lambda m: m.voxels, default=None)
