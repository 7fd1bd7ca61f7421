"""Cross-validation: the whole run once for each fold, with that fold as its test part.

A fold's members, weights, thresholds and calibration all come from the other folds' patients.
"""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tumorboard.batch.evaluation import table_of
from tumorboard.batch.output import TABLE_FILE, Output
from tumorboard.batch.results import EACH_LESION, Row, ScanResult, result_of
from tumorboard.batch.tables import as_csv
from tumorboard.datasets.audited import AuditedCase
from tumorboard.datasets.folds import outer_splits
from tumorboard.datasets.signatures import seen_groups
from tumorboard.inference.outcomes import Scored
from tumorboard.inference.router import PredictOptions
from tumorboard.inference.scoring import Scorecard
from tumorboard.keys import key_of
from tumorboard.pipeline.run import Run
from tumorboard.pipeline.stages.audit import AuditedData
from tumorboard.pipeline.stages.cache import cache_cases
from tumorboard.pipeline.stages.ensemble import fit_ensembles
from tumorboard.pipeline.stages.export import export_bundle
from tumorboard.pipeline.stages.members import TrainedMembers, train_members
from tumorboard.pipeline.stages.plan import plan_run
from tumorboard.pipeline.stages.publish import Trained, publish
from tumorboard.pipeline.stages.test import score_test_part
from tumorboard.reports.case_table import CASES_FILE, case_rows
from tumorboard.reports.training_text import print_cross_validation
from tumorboard.storage import Folder
from tumorboard.tasks.intervals import interval


def train_with_cross_validation(run: Run, data: AuditedData, count: int) -> Trained:
    """Then publishes one more model, made in the same way from all the patients."""
    seen = seen_groups(data.audit, run.base.signatures) if run.base else set()
    splits = outer_splits(data.audit.cases, count, run.job.split.validation, run.job.seed, seen)
    plans = [plan_run(run, AuditedData(data.audit, split), len(splits)) for split in splits]
    *folds, final = train_members(run, [cache_cases(run, plan) for plan in plans])

    storage = Folder(run.records / "cross_validation")
    output, cards = Output(storage, run.version), defaultdict[str, list[Scorecard]](list)
    cases: list[Row] = []
    by_region: list[Row] = []
    by_fold: list[Row] = []
    for number, members in enumerate(folds, 1):
        scores = _tested(run, members, output)
        cases += _case_rows(number, members, scores, output)
        by_region += (row | {"fold": number} for row in case_rows(scores))
        for card in scores.cards:
            cards[card.task.name].append(card)
            counts = {"fold": number, "task": card.task.name, "cases": len(card.cases)}
            numbers = {key: one for key, one in card.scores().items() if not isinstance(one, dict)}
            by_fold.append(counts | {"left_out": " ".join(members.left_out)} | numbers)
    # No patient is in two folds, so their shares of the score simply join.
    overall = {
        task: interval(np.concatenate([card.shares() for card in own], 1))
        for task, own in cards.items()
    }
    summary = [
        {"task": task, "score": cards[task][0].task.headline, **one._asdict()}
        for task, one in overall.items()
    ]
    tables = {TABLE_FILE: cases, "folds.csv": by_fold, "summary.csv": summary}
    output.finish({name: as_csv(_columns(rows), rows) for name, rows in tables.items()})
    (run.records / CASES_FILE).write_bytes(table_of(by_region))

    trained = publish(run, export_bundle(run, fit_ensembles(run, final)), Scored())
    print_cross_validation(run.screen, cards, overall, data.audit.by_patient, storage.path)
    return replace(trained, cross_validation=overall)


def _tested(run: Run, members: TrainedMembers, output: Output) -> Scored:
    def write(audited: AuditedCase, result: ScanResult) -> None:
        output.add(key_of(audited.case.name), [result])

    draft = export_bundle(run, fit_ensembles(run, members))
    keep = partial(result_of, options=PredictOptions())
    scores = score_test_part(run, draft, keep, write, absences=False)
    shutil.rmtree(draft.bundle.folder)
    return scores


def _case_rows(fold: int, members: TrainedMembers, scores: Scored, output: Output) -> Iterator[Row]:
    own: dict[str, Row] = defaultdict(dict)
    for card in scores.cards:
        task = card.task
        for audited, counts in zip(card.cases, card.counts(), strict=True):
            score = task.scores(counts[None], np.zeros(1))[task.headline]
            own[audited.case.name][f"{task.name}_score"] = score
    for case in (audited.case for audited in members.plan.split.test):
        (answer,) = output.rows[key_of(case.name)]
        known = {"case": case.name, "patient": case.patient, "fold": fold, "true_label": case.label}
        shown = {key: one for key, one in answer.items() if key not in ("input", EACH_LESION)}
        yield known | own[case.name] | shown


def _columns(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key, one in row.items() if one is not None))
