"""What `evaluate` writes: the report, the tables, and perhaps each case's mask and overlay."""

from collections.abc import Sequence
from pathlib import Path

from tumorboard.batch.output import TABLE_FILE, Output
from tumorboard.batch.results import Row, ScanResult, result_of
from tumorboard.batch.tables import as_csv
from tumorboard.bundles.manifest import REPORT_FILE
from tumorboard.datasets.audit import Audit
from tumorboard.datasets.case import Case
from tumorboard.errors import TumorboardError
from tumorboard.inference.evaluation import Evaluation, Examination
from tumorboard.inference.groups import cell_of
from tumorboard.inference.prediction import Prediction
from tumorboard.inference.predictor import Predictor
from tumorboard.inference.router import PredictOptions
from tumorboard.keys import key_of
from tumorboard.reports.case_table import CASES_FILE, case_rows, columns_of
from tumorboard.reports.html import Report
from tumorboard.reports.worst_cases import overlay
from tumorboard.scans import read_scan
from tumorboard.storage import Folder

GROUPS_FILE = "groups.csv"


def table_of(rows: Sequence[Row]) -> bytes:
    return as_csv(columns_of(rows), rows)


class EvaluationFiles:
    def __init__(
        self,
        predictor: Predictor,
        out: Path | None,
        report: Path | None,
        group_by: Sequence[str],
        masks: bool,
        overlays: bool,
    ) -> None:
        """Refuses what cannot work before any scan is read. The report goes in `out` by default."""
        if (masks or overlays) and not out:
            raise TumorboardError("Masks and overlays need a folder to go in. Give `out`.")
        if (masks or overlays) and not any(panel.task.dense for panel in predictor.panels):
            raise TumorboardError("This model draws no masks, so there are none to save.")
        if out and (out / TABLE_FILE).exists():
            raise TumorboardError(f"{out} holds the results of `predict`. Give another folder.")
        self.predictor, self.out, self.report = predictor, out, report
        self.group_by, self.masks, self.overlays = group_by, masks, overlays
        self._output = Output(Folder(out or Path()), predictor.version)
        if out:
            out.mkdir(parents=True, exist_ok=True)

    def save_case(self, audit: Audit, case: Case, answer: Prediction) -> None:
        files = dict(result_of(answer, PredictOptions()).files) if self.masks else {}
        for task in (panel.task for panel in self.predictor.panels):
            wanted = self.overlays and task.dense and task.has_truth(case)
            if wanted and (picture := overlay(task, case, read_scan(case.source), answer, audit)):
                files["overlay"] = "_overlay.jpg", picture.jpeg_with_legend()
        if files:
            self._output.add(key_of(case.name), [ScanResult({"input": case.name}, files)])

    def finish(
        self, audit: Audit, examination: Examination, evaluation: Evaluation, data: str
    ) -> Evaluation:
        """Gives the evaluation with the paths filled in."""
        paths = {}
        if self.out:
            self._output.finish(self._tables(examination, evaluation))
            paths["table"] = str(self.out / CASES_FILE)
        if file := self.report or (self.out and self.out / REPORT_FILE):
            manifest, comparisons = self.predictor.bundle.manifest, evaluation.comparisons or {}
            page = Report(
                manifest, audit, examination.unseen, data, comparisons, group_by=self.group_by
            ).private(self.predictor)
            Folder(file.parent).write(file.name, page.encode(errors="replace"))
            paths["report"] = str(file)
        return evaluation.model_copy(update=paths)

    def _tables(self, examination: Examination, evaluation: Evaluation) -> dict[str, bytes]:
        def further(case: Case, seen: bool) -> Row:
            (saved,) = self._output.rows.get(key_of(case.name), [{}])
            groups = {f"group_{column}": cell_of(case, column) for column in self.group_by}
            return (
                {"seen_in_training": seen} | groups | {k: saved[k] for k in saved if k != "input"}
            )

        cases: list[Row] = []
        for seen, scored in ((False, examination.unseen), (True, examination.seen)):
            cells = {o.case.name: further(o.case, seen) for c in scored.cards for o in c.cases}
            cases += case_rows(scored, cells)
        groups = [
            one.model_dump(exclude={"scores", "interval"})
            | {"headline": evaluation.headlines[one.task]}
            | {"headline_low": one.interval.low, "headline_high": one.interval.high}
            | _flat(one.scores)
            for one in evaluation.groups
        ]
        # Also when it is empty, so that an earlier run's groups do not pass for this one's.
        stale = self.out and (self.out / GROUPS_FILE).exists()
        return {CASES_FILE: table_of(cases)} | (
            {GROUPS_FILE: table_of(groups)} if groups or stale else {}
        )


def _flat(scores: Row) -> Row:
    row: Row = {}
    for name, value in scores.items():
        parts = value if isinstance(value, dict) else {None: value}
        row |= {name if part is None else f"{name}_{part}": one for part, one in parts.items()}
    return row
