"""Scoring labelled cases under each of a bundle's methods. Testing and `evaluate` both do this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tumorboard.bundles.manifest import Panel
from tumorboard.datasets.audit import Audit
from tumorboard.datasets.audited import AuditedCase
from tumorboard.datasets.case import Case
from tumorboard.ensemble.fusion import fuse
from tumorboard.ensemble.router import route
from tumorboard.inference.fusion import FusionInput
from tumorboard.inference.members import network_of
from tumorboard.inference.predictor import Predictor
from tumorboard.inference.router import PredictOptions
from tumorboard.scans import read_scan
from tumorboard.tasks import Scores, Task

CaseCounts = dict[str, dict[str, np.ndarray]]
"""By task, then by method."""


@dataclass(frozen=True)
class Scorecard:
    """One task's results on some cases. The served method comes last."""

    task: Task
    cases: list[AuditedCase] = field(default_factory=list)
    rows: list[dict[str, np.ndarray]] = field(default_factory=list)

    @property
    def methods(self) -> list[str]:
        return list(self.rows[0])

    @property
    def patients(self) -> np.ndarray:
        return np.array([audited.group for audited in self.cases])

    def counts(self, method: str | None = None) -> np.ndarray:
        method = method or self.methods[-1]
        return np.stack([row[method] for row in self.rows])

    def scores(self, method: str | None = None) -> Scores:
        return self.task.scores(self.counts(method), self.patients)

    def shares(self, method: str | None = None) -> np.ndarray:
        return self.task.shares(self.counts(method), self.patients)

    def only(self, wanted: Callable[[AuditedCase], bool]) -> "Scorecard":
        kept = [number for number, audited in enumerate(self.cases) if wanted(audited)]
        return Scorecard(self.task, [self.cases[n] for n in kept], [self.rows[n] for n in kept])


def scorecards(
    panels: Sequence[Panel], rows: Sequence[tuple[AuditedCase, CaseCounts]]
) -> list[Scorecard]:
    return [
        Scorecard(
            task,
            [audited for audited, row in rows if task.name in row],
            [row[task.name] for _, row in rows if task.name in row],
        )
        for task in (panel.task for panel in panels)
    ]


def count_case(predictor: Predictor, audit: Audit, case: Case) -> tuple[CaseCounts, FusionInput]:
    """Each network runs once. The served method takes the very path that a request would."""
    scan = read_scan(case.source)
    prepared = predictor.preprocess(scan)
    networks = network_of(predictor.bundle.manifest)
    wave = {
        networks[member.name]: [prepared.images[panel.task.name]]
        for panel in predictor.panels
        for member in panel.members
        if not member.inputs
    }
    ran = predictor.members.run(wave).values()
    member_outputs = {name: output for (outputs,) in ran for name, output in outputs.items()}
    (fusion_input,) = predictor.run_members([(prepared, PredictOptions())], member_outputs)

    def of_panel(panel: Panel) -> dict[str, np.ndarray]:
        task, names = panel.task, [member.name for member in panel.members]
        truth = task.truth(case, scan, audit)
        by_member = predictor.fusion.by_member(panel, prepared.origin, member_outputs, names)
        knowledge = predictor.router.knowledge.get(task.name)
        *rivals, served = predictor.bundle.manifest.results[task.name]
        row: dict[str, np.ndarray] = {}
        known: dict[tuple[bytes, str], np.ndarray] = {}
        descriptor = fusion_input.decisions[task.name].descriptor
        for rival in rivals:
            weights = rival.routing.by_output(route(rival.routing, knowledge, descriptor))
            if (key := (weights.tobytes(), repr(rival.task))) not in known:
                own = panel.model_copy(update={"task": rival.task or task})
                answer = predictor.fusion.on_scan(own, fusion_input, fuse(by_member, weights))
                grid = scan.grid if rival.task else None
                known[key] = own.task.count(answer, truth, grid, distances=False)
            row[rival.method] = known[key]
        answer = predictor.fusion.probabilities(panel, fusion_input)
        row[served.method] = task.count(answer, truth, scan.grid)
        missing = fusion_input.decisions[task.name].missing_sequences
        return {name: task.assessable_count(count, missing) for name, count in row.items()}

    rows = {str(p.task.name): of_panel(p) for p in predictor.panels if p.task.has_truth(case)}
    return rows, fusion_input
