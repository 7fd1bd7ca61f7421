"""Sealing the bundle with its scores and report, and making it the store's current version."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tumorboard.batch.evaluation import table_of
from tumorboard.bundles.manifest import REPORT_FILE, Manifest
from tumorboard.bundles.writer import seal
from tumorboard.inference.outcomes import Scored
from tumorboard.inference.predictor import Predictor
from tumorboard.pipeline.run import Run
from tumorboard.pipeline.stages.export import Draft
from tumorboard.planning.saved_job import save_job
from tumorboard.reports.case_table import CASES_FILE, case_rows
from tumorboard.reports.facts import result_warnings
from tumorboard.reports.html import Report
from tumorboard.reports.training_text import print_next_steps, print_results
from tumorboard.tasks import Scores
from tumorboard.tasks.intervals import Interval


@dataclass(frozen=True)
class Trained:
    path: Path
    """The published version; from S3, its copy in this machine's cache."""
    run: Path
    """The private folder with the split, the audit, the full report and the job as it was run."""
    manifest: Manifest
    cross_validation: Mapping[str, Interval] = field(default_factory=dict)
    """By task, the headline score over all folds, if `cross_validate` was set."""

    @property
    def version(self) -> str:
        return self.manifest.version

    @property
    def scores(self) -> dict[str, Scores | None]:
        """By task, the served ensemble's scores on the test part."""
        return {task: methods[-1].test for task, methods in self.manifest.results.items()}


def publish(run: Run, draft: Draft, scores: Scored) -> Trained:
    audit, split, records = draft.plan.audit, draft.plan.split, run.records
    with run.stage("publishing"):
        results = dict(draft.bundle.manifest.results)
        for card in scores.cards:
            results[card.task.name] = tuple(
                result.model_copy(update={"test": card.scores(result.method)})
                for result in results[card.task.name]
            )
        warnings = result_warnings(draft.bundle, audit, split, scores.cards)
        manifest = draft.bundle.manifest.model_copy(
            update={"results": results, "warnings": warnings}
        )
        report = Report(manifest, audit, scores, "the test part", warnings=warnings)
        (draft.bundle.folder / REPORT_FILE).write_text(report.shareable(), encoding="utf-8")
        private = report.private(Predictor(draft.bundle))
        (records / REPORT_FILE).write_text(private, "utf-8", "replace")
        if scores.cards:
            (records / CASES_FILE).write_bytes(table_of(list(case_rows(scores))))
        (records / "audit.json").write_text(json.dumps(audit.to_json(), indent=1))
        split.save(records / "split.csv")
        save_job(draft.job, records / "job.yaml")
        bundle = run.store.publish(seal(draft.bundle.folder, manifest))
        run.workspace.prune()
    (records / "seconds.json").write_text(json.dumps(run.seconds, indent=1))
    print_results(run.screen, bundle.manifest, scores.cards, run.job.scores)
    seconds = time.monotonic() - run.budget.started
    print_next_steps(run.screen, bundle.location, records, str(run.store), seconds)
    return Trained(bundle.folder, records, bundle.manifest)
