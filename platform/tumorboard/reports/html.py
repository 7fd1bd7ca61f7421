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
from tumorboard.reports.charts import result_charts, training_charts
from tumorboard.reports.facts import panel_facts, setbacks
from tumorboard.reports.pictures import case_picture
from tumorboard.reports.scores_text import comparison_sentence, number, unseen_phrase
from tumorboard.scans import read_scan
from tumorboard.tasks.intervals import interval
from tumorboard.tasks.segmentation import Segmentation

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
            summary=list(audit_summary(self.audit, brief=False)),
            setbacks=list(setbacks(self.manifest)),
            sections=self._sections,
            worst=worst,
        )

    @cached_property
    def _sections(self) -> list[dict[str, Any]]:
        cards = {card.task.name: card for card in self.cards}
        return [self._section(panel, cards.get(panel.task.name)) for panel in self.manifest.panels]

    def _section(self, panel: Panel, card: Scorecard | None) -> dict[str, Any]:
        comparison = self.comparisons.get(panel.task.name)
        section: dict[str, Any] = {
            "panel": panel,
            "facts": list(panel_facts(panel)),
            "training_charts": list(training_charts(panel)),
            "comparison": comparison and (comparison.against, comparison_sentence(comparison)),
            "card": card,
        }
        if card:
            patients = len(set(card.patients))
            scores = card.scores()
            section |= {
                "cases": unseen_phrase(len(card.cases), patients, self.audit.by_patient),
                "methods": self._methods(card),
                "scores": {key: one for key, one in scores.items() if not isinstance(one, dict)},
                "charts": list(result_charts(card)),
                "patients": _patient_rows(card),
                "classes": _class_rows(card),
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
        task, tallies = card.task, card.tallies()
        by_patient: dict[int, int] = {}
        for case in np.argsort([-task.error(tally) for tally in tallies], kind="stable"):
            by_patient.setdefault(card.cases[case].group, int(case))
        shown: list[dict[str, str]] = []
        for case in [*by_patient.values()][
            : _WORST_PICTURES if self.audit.dimensions == 2 else _WORST_VOLUMES
        ]:
            source = card.cases[case].case
            scan = read_scan(source.source)
            # Grad-CAM takes a pass of the network's end for each place, so only mistakes get one.
            wrong = not task.dense and not tallies[case, 1, tallies[case, 0].argmax()]
            if task.dense or wrong:
                answer = predictor.predict(
                    scan, explain=bool(wrong) and len(shown) < _WORST_VOLUMES
                )
                truth = task.truth(source, scan, self.audit) if task.dense else None
                said = f"{source.label}, called {answer.label} ({tallies[case, 0].max():.2f})"
                caption = f"{task.error(tallies[case]):,.0f} voxels wrong" if task.dense else said
                picture = case_picture(scan, answer, truth)
                shown.append({"name": source.name, "caption": caption, "url": picture})
        return shown


def _patient_rows(card: Scorecard) -> list[dict[str, Any]]:
    if not isinstance(card.task, Segmentation):
        return []
    measures = card.task.by_patient(card.tallies(), card.patients)
    names = {one.group: one.case.patient or one.case.name for one in card.cases}
    rows = [
        {
            "name": names[group],
            "dice": np.nan_to_num(measures["Dice"][place], nan=1).mean(),
            "cells": [
                None if np.isnan(value) else float(value)
                for region in range(len(card.task.outputs))
                for value in (values[place, region] for values in measures.values())
            ],
        }
        for place, group in enumerate(sorted(names))
    ]
    return sorted(rows, key=lambda row: row["dice"])


def _class_rows(card: Scorecard) -> list[dict[str, Any]]:
    if card.task.dense:
        return []
    probabilities, truth = card.tallies().swapaxes(0, 1)
    said = np.eye(truth.shape[1])[probabilities.argmax(1)]
    confusion = (truth.T @ said).astype(int)
    rows = []
    for place, name in enumerate(card.task.outputs):
        hits, real, called = (
            int(confusion[place, place]),
            truth[:, place].sum(),
            said[:, place].sum(),
        )
        parts = {"recall": real, "precision": called, "f1": (real + called) / 2}
        scores = {key: float(hits / whole) if whole else None for key, whole in parts.items()}
        rows.append({"name": name, "cases": int(real), "said": confusion[place].tolist()} | scores)
    return rows
