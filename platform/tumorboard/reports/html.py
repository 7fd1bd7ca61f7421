"""The report: one HTML file that loads nothing from anywhere."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jinja2

from tumorboard.bundles.manifest import Manifest, Panel
from tumorboard.datasets.audit import Audit
from tumorboard.inference.evaluation import Comparison
from tumorboard.inference.outcomes import Scored
from tumorboard.inference.predictor import Predictor
from tumorboard.inference.review import review_scores
from tumorboard.inference.scoring import Scorecard
from tumorboard.reports.audit_text import audit_summary
from tumorboard.reports.charts import data_url, drawn, training_charts
from tumorboard.reports.facts import (
    card_warnings,
    contributions_shown,
    incidents,
    panel_facts,
)
from tumorboard.reports.review import expected_dice_plot, review_sentences
from tumorboard.reports.score_tables import (
    absence_table,
    gains_over_plain_mean,
    group_table,
    method_table,
    summary_rows,
)
from tumorboard.reports.scores_text import (
    comparison_sentence,
    number,
    score_name,
    unit_of,
    unseen_phrase,
)
from tumorboard.reports.worst_cases import worst_cases
from tumorboard.tasks.exhibits import ExhibitTable, Plot
from tumorboard.tasks.reporting import reporter_of

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tumorboard.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_TEMPLATES.filters |= {"number": number, "data_url": data_url}


@dataclass(frozen=True)
class Report:
    manifest: Manifest
    audit: Audit
    scored: Scored
    """On unseen cases."""
    scored_on: str
    comparisons: Mapping[str, Comparison] = field(default_factory=dict)
    warnings: Mapping[str, Sequence[str]] | None = None
    """By task. The default is what the cards alone show."""
    group_by: Sequence[str] = ()

    def shareable(self) -> str:
        """With counts and numbered patients only."""
        return self._render(private=False, worst={})

    def private(self, predictor: Predictor) -> str:
        """With the names of files and patients, and pictures of the worst cases."""
        worst = {
            card.task.name: list(worst_cases(card, predictor, self.audit))
            for card in self.scored.cards
        }
        return self._render(private=True, worst=worst)

    @property
    def _unit(self) -> str:
        return unit_of(self.audit.by_patient)

    def _render(self, private: bool, worst: Mapping[str, object]) -> str:
        return _TEMPLATES.get_template("report.html").render(
            manifest=self.manifest,
            scored_on=self.scored_on,
            private=private,
            audit=self.audit,
            unit=self._unit,
            audit_summary=list(audit_summary(self.audit, brief=False)),
            incidents=list(incidents(self.manifest)),
            review=list(review_sentences(review_scores(self.scored))) if self.scored.cards else [],
            sections=self._sections,
            worst=worst,
        )

    @cached_property
    def _sections(self) -> list[dict[str, Any]]:
        cards = {card.task.name: card for card in self.scored.cards}
        return [
            {
                "panel": panel,
                "title": reporter_of(panel.task).title,
                "facts": list(panel_facts(panel)),
                "contributions": contributions_shown(panel),
                "training_charts": list(training_charts(panel)),
                "results": (card := cards.get(panel.task.name)) and self._results(panel, card),
            }
            for panel in self.manifest.panels
        ]

    def _results(self, panel: Panel, card: Scorecard) -> dict[str, Any]:
        task, unit, by_patient = card.task, self._unit, self.audit.by_patient
        reporter, counts = reporter_of(task), card.counts()
        results = self.manifest.results[task.name]
        comparisons = list(gains_over_plain_mean(results, card, unit))
        if one := self.comparisons.get(task.name):
            comparisons.append(f"Against {one.against}, {comparison_sentence(one, by_patient)}.")
        exhibits = [
            *(group_table(card, column, unit) for column in self.group_by),
            *(
                absence_table(one, unit)
                for one in self.scored.absences
                if one.task.name == task.name
            ),
            *reporter.exhibits(counts, card.patients, unit),
            expected_dice_plot(self.scored) if task.dense else None,
            method_table(panel, results, card, unit),
        ]
        return {
            "cases": unseen_phrase(len(card.cases), len(set(card.patients)), by_patient),
            "summary": summary_rows(card, unit),
            "weaknesses": list(reporter.weaknesses(counts, card.patients, unit)),
            "warnings": list(card_warnings(panel, card))
            if self.warnings is None
            else self.warnings.get(task.name, ()),
            "comparisons": comparisons,
            "tables": [each for each in exhibits if isinstance(each, ExhibitTable)],
            "charts": [drawn(one) for one in exhibits if isinstance(one, Plot)],
            "scores": {score_name(key, by_patient): one for key, one in card.scores().items()},
            "names": {one.group: one.case.patient or one.case.name for one in card.cases},
        }
