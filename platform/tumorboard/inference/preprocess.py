"""The first stage of a prediction: from a scan to what the members see."""

from dataclasses import dataclass

import numpy as np

from tumorboard.bundles.bundle import Bundle
from tumorboard.ensemble.descriptor import describe
from tumorboard.preprocess.preprocessing import Placement, Preprocessing
from tumorboard.scans.scan import Grid, Scan
from tumorboard.scans.sequence_check import sequence_faults


@dataclass(frozen=True)
class Origin:
    """What fusion needs to put an answer back on the scan. Dictionaries are by task."""

    name: str
    grid: Grid
    placements: dict[str, Placement]
    repairs: tuple[str, ...]
    measured: dict[str, dict[str, np.ndarray]]
    """Features for heads."""
    sequence_faults: tuple[str, ...]
    doubts: tuple[str, ...] = ()
    """Reasons for review that come from aligning the study and extracting its brain."""
    reference: str | None = None
    """The sequence on whose grid the answer lies, where the study has several."""


@dataclass(frozen=True)
class Prepared:
    images: dict[str, np.ndarray]
    descriptors: dict[str, np.ndarray]
    origin: Origin


class Preprocess:
    def __init__(self, bundle: Bundle) -> None:
        self._tasks: dict[Preprocessing, list[str]] = {}
        for panel in bundle.manifest.panels:
            self._tasks.setdefault(panel.preprocessing, []).append(panel.task.name)
        self.sequences = bundle.manifest.panels[0].preprocessing.channels.names

    def __call__(self, scan: Scan) -> Prepared:
        origin = Origin(scan.name, scan.grid, {}, scan.repairs, {}, sequence_faults(scan))
        prepared = Prepared({}, {}, origin)
        for preprocessing, tasks in self._tasks.items():
            image, placement = preprocessing.prepare(scan)
            descriptor, measured = describe(image), preprocessing.measure(image)
            for task in tasks:
                prepared.images[task], prepared.descriptors[task] = image, descriptor
                prepared.origin.placements[task] = placement
                prepared.origin.measured[task] = measured
        return prepared
