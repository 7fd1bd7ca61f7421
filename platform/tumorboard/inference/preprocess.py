"""The first stage of a prediction: from a scan to what the members see."""

from dataclasses import dataclass, replace

import numpy as np

from tumorboard.bundles.bundle import Bundle
from tumorboard.ensemble.descriptor import Description, describe_scan
from tumorboard.inference.brain_extraction import SkullMatcher
from tumorboard.preprocess.preprocessing import Placement, Preprocessing
from tumorboard.scans.choice import SeriesChoice
from tumorboard.scans.midline import find_midline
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
    chosen_series: tuple[SeriesChoice, ...] = ()


@dataclass(frozen=True)
class Prepared:
    images: dict[str, np.ndarray]
    descriptors: dict[str, Description]
    origin: Origin


class Preprocess:
    def __init__(self, bundle: Bundle) -> None:
        self._tasks: dict[Preprocessing, list[str]] = {}
        for panel in bundle.manifest.panels:
            self._tasks.setdefault(panel.preprocessing, []).append(panel.task.name)
        self.sequences = bundle.manifest.panels[0].preprocessing.channels.names
        self._match_skull = SkullMatcher(bundle)

    def __call__(self, scan: Scan) -> Prepared:
        scan, doubts = self._match_skull(scan)
        alignment = scan.alignment
        origin = Origin(
            name=scan.name,
            grid=replace(scan.grid, midline=find_midline(scan.array[0], scan.grid)),
            placements={},
            repairs=scan.repairs,
            measured={},
            sequence_faults=sequence_faults(scan),
            doubts=(alignment.doubts if alignment else ()) + doubts,
            reference=alignment.reference if alignment and len(scan.channels) > 1 else None,
            chosen_series=scan.chosen_series,
        )
        prepared = Prepared({}, {}, origin)
        for preprocessing, tasks in self._tasks.items():
            image, placement = preprocessing.prepare(scan)
            descriptor = describe_scan(image, preprocessing.channels)
            measured = preprocessing.measure(image)
            for task in tasks:
                prepared.images[task], prepared.descriptors[task] = image, descriptor
                prepared.origin.placements[task] = placement
                prepared.origin.measured[task] = measured
        return prepared
