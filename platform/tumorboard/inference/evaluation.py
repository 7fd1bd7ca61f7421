"""Scoring a bundle on labelled data, with the patients that it has seen kept apart."""

from collections.abc import Callable

import numpy as np
from safetensors.numpy import load_file

from tumorboard.bundles.manifest import SIGNATURES_FILE
from tumorboard.datasets.audit import Audit
from tumorboard.datasets.audited import AuditedCase
from tumorboard.datasets.signatures import seen_groups
from tumorboard.errors import ScanError, TumorboardError
from tumorboard.inference.prediction import Failure
from tumorboard.inference.predictor import Predictor
from tumorboard.scans import read_scan
from tumorboard.schema import Record
from tumorboard.tasks import Scores
from tumorboard.workers import ordered_map


class Evaluation(Record):
    version: str
    by_patient: bool
    """False where the data has no patient ids: one patient may then be both seen and unseen."""
    cases: int
    patients: int
    scores: dict[str, Scores]
    """By task, on the `cases` of `patients` that the bundle has not seen."""
    seen_cases: int
    scores_on_seen_cases: dict[str, Scores]
    problems: list[str]
    """Files that were not scored, and why."""


def evaluate_audit(
    predictor: Predictor, audit: Audit, progress: Callable[[int, int], None]
) -> Evaluation:
    tasks = [panel.task for panel in predictor.panels]
    cases = [one for one in audit.cases if any(task.has_truth(one.case) for task in tasks)]
    if not cases:
        needs = " or ".join(task.needs for task in tasks)
        raise TumorboardError(f"The data has nothing to score this model on. It needs {needs}.")

    def tally(audited: AuditedCase) -> dict[str, np.ndarray] | Failure:
        try:
            scan = read_scan(audited.case.source)
            opinions = predictor.consult(scan)
            return {
                panel.task.name: panel.task.tally(
                    predictor.fusion.probabilities(panel, *opinions),
                    panel.task.truth(audited.case, scan, audit),
                )
                for panel in predictor.panels
                if panel.task.has_truth(audited.case)
            }
        except ScanError as error:
            return Failure(audited.case.name, str(error))

    seen = seen_groups(audit, load_file(predictor.bundle.file(SIGNATURES_FILE))["signatures"])
    tallied: dict[bool, list[tuple[int, dict[str, np.ndarray]]]] = {False: [], True: []}
    failures = []
    for case, result in zip(cases, ordered_map(tally, cases, predictor.scans_at_once), strict=True):
        if isinstance(result, Failure):
            failures.append(result.cause)
        else:
            tallied[case.group in seen].append((case.group, result))
        progress(len(failures) + sum(map(len, tallied.values())), len(cases))
    if len(failures) == len(cases):
        raise TumorboardError(f"No case could be scored. {failures[0]}")

    def scores(results: list[tuple[int, dict[str, np.ndarray]]]) -> dict[str, Scores]:
        by_task: dict[str, Scores] = {}
        for task in tasks:
            if rows := [(group, one[task.name]) for group, one in results if task.name in one]:
                groups, tallies = zip(*rows, strict=True)
                by_task[task.name] = task.scores(np.stack(tallies), np.array(groups))
        return by_task

    return Evaluation(
        version=predictor.version,
        by_patient=audit.by_patient,
        cases=len(tallied[False]),
        patients=len({group for group, _ in tallied[False]}),
        scores=scores(tallied[False]),
        seen_cases=len(tallied[True]),
        scores_on_seen_cases=scores(tallied[True]),
        problems=[str(problem) for problem in audit.problems] + failures,
    )
