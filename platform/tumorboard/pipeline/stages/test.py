"""The only use of the test part, after all has been learned."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tumorboard.datasets.audited import AuditedCase
from tumorboard.inference.outcomes import Scored
from tumorboard.inference.prediction import Prediction
from tumorboard.inference.predictor import share_cores
from tumorboard.inference.scoring import CaseCounts, scorecards
from tumorboard.pipeline.cluster import has_cluster
from tumorboard.pipeline.run import Run
from tumorboard.pipeline.stages.export import Draft
from tumorboard.pipeline.tester import Tester
from tumorboard.planning.budget import Budget
from tumorboard.workers import Executor

_SHARE_FOR_ABSENCES = 0.04
_SHARE_BEFORE_PUBLISHING = 0.9


def score_test_part(
    run: Run,
    draft: Draft,
    keep: Callable[[Prediction], Any] | None = None,
    on_answer: Callable[[AuditedCase, Any], None] = lambda audited, kept: None,
    absences: bool = True,
) -> Scored:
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
    rows, outcomes, started = [], {}, time.monotonic()
    with run.stage("testing") as progress:
        results = executor(tester, (audited.case for audited in cases))
        for audited, (counts, outcome, kept) in zip(cases, results, strict=True):
            rows.append((audited, counts))
            outcomes[audited.case.name] = outcome
            on_answer(audited, kept)
            progress(len(rows), len(cases))
    panels = draft.bundle.manifest.panels
    scored = Scored([card for card in scorecards(panels, rows) if card.cases], outcomes)
    if not (absences and (chosen := scored.cases_for_absences(panels))):
        return scored
    guess = (time.monotonic() - started) / len(cases)
    with run.stage("testing without each sequence"):
        return scored.with_absences(_absences(run.budget, executor, tester, chosen, guess))


def _absences(
    budget: Budget, executor: Executor, tester: Tester, cases: Sequence[AuditedCase], guess: float
) -> Iterator[tuple[AuditedCase, CaseCounts]]:
    """As many cases as fit their share of the time limit, or more if the run is ahead.

    One at a time, as work that an executor has started cannot be called back. `guess` is the
    seconds that the first may take.
    """
    started = time.monotonic()
    deadline = max(
        min(started + _SHARE_FOR_ABSENCES * budget.seconds, budget.deadline(0)),
        budget.started + _SHARE_BEFORE_PUBLISHING * budget.seconds,
    )
    for done, audited in enumerate(cases):
        now = time.monotonic()
        if now + ((now - started) / done if done else guess) > deadline:
            return
        (counts,) = executor(tester.absences, [audited.case])
        yield audited, counts
