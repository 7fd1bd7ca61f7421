"""The four stages of a prediction. `Predictor` and the Serve graph both call these objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import ONNX_FILE, Panel, knowledge_files, member_folder
from tumorboard.ensemble.descriptor import describe
from tumorboard.ensemble.fusion import fuse
from tumorboard.ensemble.knowledge_base import KnowledgeBase
from tumorboard.ensemble.router import route
from tumorboard.errors import ScanError
from tumorboard.inference.prediction import Prediction
from tumorboard.inference.runtimes import OnnxRuntime, Runtime
from tumorboard.inference.windows import run_windows
from tumorboard.preprocess.preprocessing import Placement
from tumorboard.scans.scan import Grid, Scan
from tumorboard.tasks import Task


@dataclass(frozen=True)
class Origin:
    """What fusion needs to put an answer back on the scan. Dictionaries are by task."""

    name: str
    grid: Grid
    placements: dict[str, Placement]
    repairs: tuple[str, ...]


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
        for panel in self._panels:
            images[panel.task.name], placements[panel.task.name] = panel.preprocessing.prepare(scan)
        descriptors = {task: describe(image) for task, image in images.items()}
        return Prepared(images, descriptors, Origin(scan.name, scan.grid, placements, scan.repairs))


@dataclass(frozen=True)
class Member:
    task: Task
    window: tuple[int, ...]
    runtime: Runtime

    @classmethod
    def load(cls, bundle: Bundle, panel: Panel, name: str, threads: int) -> "Member":
        model = bundle.file(f"{member_folder(name)}/{ONNX_FILE}")
        return cls(panel.task, panel.preprocessing.window, OnnxRuntime(model, threads))

    def __call__(self, images: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Probabilities for each prepared image."""
        return [self.task.activate(one) for one in run_windows(self.runtime, images, self.window)]


class Router:
    def __init__(self, bundle: Bundle) -> None:
        self._panels = bundle.manifest.panels
        self._knowledge = {
            panel.task.name: KnowledgeBase.load(*map(bundle.file, knowledge_files(panel.task.name)))
            for panel in self._panels
            if panel.known_cases
        }

    def __call__(self, descriptors: Mapping[str, np.ndarray]) -> dict[str, float]:
        """Each member's weight for this scan."""
        weights: dict[str, float] = {}
        for panel in self._panels:
            task = panel.task.name
            routed = route(panel.routing, self._knowledge.get(task), descriptors[task])
            weights |= zip((member.name for member in panel.members), routed.tolist(), strict=True)
        return weights


class Fusion:
    def __init__(self, bundle: Bundle) -> None:
        self._manifest = bundle.manifest

    def probabilities(
        self,
        panel: Panel,
        origin: Origin,
        outputs: Mapping[str, np.ndarray],
        weights: Mapping[str, float],
    ) -> np.ndarray:
        """One task's fused probabilities, on the scan's own grid."""
        names = [member.name for member in panel.members]
        fused = fuse([outputs[name] for name in names], np.array([weights[name] for name in names]))
        if not np.isfinite(fused).all():
            raise ScanError(
                f"{origin.name}: the models gave no valid answer for it. Check that it is the kind "
                "of scan that they were trained on."
            )
        return panel.task.to_scan(fused, origin.placements[panel.task.name])

    def __call__(
        self, origin: Origin, outputs: Mapping[str, np.ndarray], weights: Mapping[str, float]
    ) -> Prediction:
        findings: dict[str, Any] = {}
        for panel in self._manifest.panels:
            probabilities = self.probabilities(panel, origin, outputs, weights)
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
        member: sum(scan.members[member] for scan in scans) / len(scans)
        for member in scans[0].members
    }
    return Prediction(input=name, version=scans[0].version, members=members, **findings)
