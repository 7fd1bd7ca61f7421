"""The report: one HTML file that loads nothing from anywhere."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jinja2
import numpy as np

from tumorboard.bundles.manifest import Manifest, Panel
from tumorboard.datasets.audit import Audit
from tumorboard.inference.evaluation import Comparison
from tumorboard.inference.predictor import Predictor
from tumorboard.inference.scoring import ORACLE, Scorecard
from tumorboard.reports.audit_text import audit_summary
from tumorboard.reports.charts import drawn, training_charts
from tumorboard.reports.facts import card_warnings, incidents, panel_facts
from tumorboard.reports.pictures import case_picture
from tumorboard.reports.scores_text import (
    comparison_sentence,
    interval_phrase,
    number,
    score_name,
    unit_of,
    unseen_phrase,
)
from tumorboard.scans import read_scan
from tumorboard.tasks.exhibits import ExhibitTable, Plot
from tumorboard.tasks.intervals import interval

_WORST_PICTURES, _WORST_VOLUMES = 8, 3
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tumorboard.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_TEMPLATES.filters["number"] = number


@dataclass(frozen=True)
class Report:
    manifest: Manifest
    audit: Audit
    cards: Sequence[Scorecard]
    """For the tasks that have unseen cases."""
    scored_on: str
    comparisons: Mapping[str, Comparison] = field(default_factory=dict)
    warnings: Mapping[str, Sequence[str]] | None = None
    """By task. The default is what the cards alone show."""

    def shareable(self) -> str:
        """With counts and numbered patients only."""
        return self._render(private=False, worst={})

    def private(self, predictor: Predictor) -> str:
        """With the names of files and patients, and pictures of the worst cases."""
        worst = {card.task.name: self._worst(card, predictor) for card in self.cards}
        return self._render(private=True, worst=worst)

    def _render(self, private: bool, worst: Mapping[str, object]) -> str:
        return _TEMPLATES.get_template("report.html").render(
            manifest=self.manifest,
            scored_on=self.scored_on,
            private=private,
            audit=self.audit,
            unit=unit_of(self.audit.by_patient),
            summary=list(audit_summary(self.audit, brief=False)),
            incidents=list(incidents(self.manifest)),
            sections=self._sections,
            worst=worst,
        )

    @cached_property
    def _sections(self) -> list[dict[str, Any]]:
        cards = {card.task.name: card for card in self.cards}
        return [self._section(panel, cards.get(panel.task.name)) for panel in self.manifest.panels]

    def _section(self, panel: Panel, card: Scorecard | None) -> dict[str, Any]:
        task, by_patient = panel.task, self.audit.by_patient
        comparison = self.comparisons.get(task.name)
        section: dict[str, Any] = {
            "panel": panel,
            "headline": score_name(task.headline, by_patient),
            "facts": list(panel_facts(panel)),
            "training_charts": list(training_charts(panel)),
            "comparison": comparison
            and (comparison.against, comparison_sentence(comparison, by_patient)),
            "card": card,
        }
        if card:
            scores, given = card.scores(), self.warnings
            exhibits = list(task.exhibits(card.counts(), card.patients, unit_of(by_patient)))
            section |= {
                "score": scores[task.headline],
                "interval": interval_phrase(interval(card.shares()), by_patient),
                "cases": unseen_phrase(len(card.cases), len(set(card.patients)), by_patient),
                "warnings": list(card_warnings(panel, card))
                if given is None
                else given.get(task.name, ()),
                "methods": self._methods(card),
                "scores": {score_name(key, by_patient): one for key, one in scores.items()},
                "tables": [one for one in exhibits if isinstance(one, ExhibitTable)],
                "charts": [drawn(one) for one in exhibits if isinstance(one, Plot)],
                "names": {one.group: one.case.patient or one.case.name for one in card.cases},
            }
        return section

    def _methods(self, card: Scorecard) -> list[dict[str, Any]]:
        results = {one.method: one for one in self.manifest.results[card.task.name]}
        served = card.shares()
        return [
            {
                "name": name,
                "result": results.get(name),
                "served": name == card.methods[-1],
                "oracle": name == ORACLE,
                "score": interval(card.shares(name)),
                "lead": interval(card.shares(name), served),
            }
            for name in sorted(card.methods, key=lambda name: name == ORACLE)
        ]

    def _worst(self, card: Scorecard, predictor: Predictor) -> list[dict[str, str]]:
        """Each of another patient, as one bad patient would otherwise fill the page."""
        task, counts = card.task, card.counts()
        by_patient: dict[int, int] = {}
        for case in np.argsort([-task.error(count) for count in counts], kind="stable"):
            by_patient.setdefault(card.cases[case].group, int(case))
        shown: list[dict[str, str]] = []
        for case in [*by_patient.values()][
            : _WORST_PICTURES if self.audit.dimensions == 2 else _WORST_VOLUMES
        ]:
            source = card.cases[case].case
            if not (mistake := task.mistake(counts[case], source)):
                continue
            scan, caption, truth = read_scan(source.source), mistake.caption, None
            # Grad-CAM takes a pass of the network's end for each place, so only a few get one.
            explain = task.heat_map == "grad_cam" and len(shown) < _WORST_VOLUMES
            answer = predictor.predict(scan, explain=explain)
            if answer.grad_cam is not None:
                caption += ", with Grad-CAM for that answer"
            if mistake.outline_truth:
                truth = task.truth(source, scan, self.audit)[: len(task.outputs)]
            picture = case_picture(scan, answer, truth)
            shown.append({"name": source.name, "caption": caption, "url": picture})
        return shown
