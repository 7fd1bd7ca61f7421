"""The four stages of a prediction. `Predictor` and the Serve graph both call these objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import Panel, knowledge_files
from tumorboard.ensemble.descriptor import describe
from tumorboard.ensemble.fusion import fuse
from tumorboard.ensemble.knowledge_base import KnowledgeBase
from tumorboard.ensemble.router import route
from tumorboard.errors import ScanError
from tumorboard.inference.members import Member, Opinion
from tumorboard.inference.prediction import Prediction
from tumorboard.preprocess.preprocessing import Placement
from tumorboard.scans.scan import Grid, Scan


@dataclass(frozen=True)
class Origin:
    """What fusion needs to put an answer back on the scan. Dictionaries are by task."""

    name: str
    grid: Grid
    placements: dict[str, Placement]
    repairs: tuple[str, ...]
    measured: dict[str, dict[str, np.ndarray]]
    """Features for heads."""


@dataclass(frozen=True)
class Prepared:
    images: dict[str, np.ndarray]
    descriptors: dict[str, np.ndarray]
    origin: Origin


class Preprocess:
    def __init__(self, bundle: Bundle) -> None:
        self._panels = bundle.manifest.panels
        self.sequences = self._panels[0].preprocessing.channels.names

    def __call__(self, scan: Scan) -> Prepared:
        images: dict[str, np.ndarray] = {}
        placements: dict[str, Placement] = {}
        measured: dict[str, dict[str, np.ndarray]] = {}
        for panel in self._panels:
            task = panel.task.name
            images[task], placements[task] = panel.preprocessing.prepare(scan)
            measured[task] = panel.preprocessing.measure(images[task])
        descriptors = {task: describe(image) for task, image in images.items()}
        return Prepared(
            images, descriptors, Origin(scan.name, scan.grid, placements, scan.repairs, measured)
        )


class Router:
    def __init__(self, bundle: Bundle) -> None:
        self._panels = bundle.manifest.panels
        self._knowledge = {
            panel.task.name: KnowledgeBase.load(*map(bundle.file, knowledge_files(panel.task.name)))
            for panel in self._panels
            if panel.known_cases
        }

    def __call__(self, descriptors: Mapping[str, np.ndarray]) -> dict[str, float]:
        """The members to hear on this scan, with their weights. Zero is for a head's backbone."""
        weights: dict[str, float] = {}
        for panel in self._panels:
            task = panel.task.name
            routed = route(panel.routing, self._knowledge.get(task), descriptors[task]).tolist()
            networks = panel.networks_for(routed)
            for member, weight in zip(panel.members, routed, strict=True):
                if weight or member in networks:
                    weights[member.name] = weight
        return weights


class Fusion:
    def __init__(self, bundle: Bundle) -> None:
        self._manifest = bundle.manifest
        self._heads = {
            member.name: Member.load(bundle, panel, member, threads=1)
            for panel in self._manifest.panels
            for member, weight in zip(panel.members, panel.routing.weights, strict=True)
            if member.inputs and weight
        }

    def probabilities(
        self,
        panel: Panel,
        origin: Origin,
        opinions: Mapping[str, Opinion],
        weights: Mapping[str, float],
    ) -> np.ndarray:
        """One task's fused probabilities, on the scan's own grid."""
        names = [member.name for member in panel.members if weights.get(member.name)]
        heard = [
            self._heads[name].conclude(opinions, origin.measured[panel.task.name])
            if name in self._heads
            else opinions[name].probabilities
            for name in names
        ]
        fused = fuse(heard, np.array([weights[name] for name in names]))
        if not np.isfinite(fused).all():
            raise ScanError(
                f"{origin.name}: the models gave no valid answer for it. Check that it is the kind "
                "of scan that they were trained on."
            )
        return panel.task.to_scan(fused, origin.placements[panel.task.name])

    def __call__(
        self, origin: Origin, opinions: Mapping[str, Opinion], weights: Mapping[str, float]
    ) -> Prediction:
        findings: dict[str, Any] = {}
        for panel in self._manifest.panels:
            probabilities = self.probabilities(panel, origin, opinions, weights)
            findings |= panel.task.findings(probabilities, origin.grid)
        return Prediction(
            input=origin.name,
            version=self._manifest.version,
            members=dict(weights),
            grid=origin.grid,
            repairs=origin.repairs,
            **findings,
        )


def pool(panels: Sequence[Panel], name: str, scans: Sequence[Prediction]) -> Prediction:
    """One answer for the slices of a patient or study."""
    findings: dict[str, Any] = {}
    for panel in panels:
        findings |= panel.task.pool(scans)
    members = {
        member: sum(scan.members.get(member, 0) for scan in scans) / len(scans)
        for member in dict.fromkeys(name for scan in scans for name in scan.members)
    }
    return Prediction(input=name, version=scans[0].version, members=members, **findings)
