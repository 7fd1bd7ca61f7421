"""The only use of the test part, after all has been learned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tumorboard.datasets.audited import AuditedCase
from tumorboard.inference.prediction import Prediction
from tumorboard.inference.predictor import share_cores
from tumorboard.inference.scoring import Scorecard, scorecards
from tumorboard.pipeline.cluster import has_cluster
from tumorboard.pipeline.run import Run
from tumorboard.pipeline.stages.export import Draft
from tumorboard.pipeline.tester import Tester


@dataclass(frozen=True)
class TestScores:
    cards: Sequence[Scorecard]
    """For each task that has test cases."""


def score_test_part(
    run: Run,
    draft: Draft,
    keep: Callable[[Prediction], Any] | None = None,
    on_answer: Callable[[AuditedCase, Any], None] = lambda audited, kept: None,
) -> TestScores:
    """`keep` runs beside the model, and `on_answer` gets its result on the driver."""
    audit, cases = draft.plan.audit, draft.plan.split.test
    networks = {
        name: member.built.network
        for name, member in draft.members.items()
        if run.hardware.gpus and not member.spec.is_head
    }
    cores = 1 if networks or has_cluster() else None
    tester = Tester(draft.bundle, audit.without_cases(), run.transfer, cores, networks, keep)
    executor = run.executor(share_cores(audit.dimensions)[0], on_gpus=True)
    rows = []
    with run.stage("testing") as progress:
        results = executor(tester, (audited.case for audited in cases))
        for audited, (counts, kept) in zip(cases, results, strict=True):
            rows.append((audited, counts))
            on_answer(audited, kept)
            progress(len(rows), len(cases))
    return TestScores(
        [card for card in scorecards(draft.bundle.manifest.panels, rows) if card.cases]
    )
