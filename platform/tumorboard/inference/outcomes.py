"""What is known of a scored case besides its counts, and its scores without each sequence."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import NamedTuple, Self

import numpy as np

from tumorboard.bundles.manifest import Panel
from tumorboard.datasets.audit import Audit
from tumorboard.datasets.audited import AuditedCase
from tumorboard.datasets.case import Case
from tumorboard.errors import ScanError
from tumorboard.inference.prediction import Prediction
from tumorboard.inference.predictor import Predictor
from tumorboard.inference.router import PredictOptions
from tumorboard.inference.scoring import CaseCounts, Scorecard
from tumorboard.scans import read_scan

_MOST_FOR_ABSENCES = {2: 200, 3: 24}
"""Cases, by their number of axes."""
_ALL_SEQUENCES = "all"


class SelfAssessment(NamedTuple):
    """What the answer said about itself."""

    review_reasons: tuple[str, ...]
    expected_dice: float | None
    missing_sequences: tuple[str, ...]

    @classmethod
    def of(cls, answer: Prediction) -> Self:
        return cls(answer.review_reasons, answer.expected_dice, answer.missing_sequences)


@dataclass(frozen=True)
class Scored:
    """A bundle's results on some cases."""

    cards: Sequence[Scorecard] = ()
    """For each task that has cases."""
    outcomes: Mapping[str, SelfAssessment] = field(default_factory=dict)
    """By the case's name."""
    absences: Sequence[Scorecard] = ()
    """On some of the cases. Each method is named for the sequence left out; the last lacks none."""

    def only(self, wanted: Callable[[AuditedCase], bool]) -> Self:
        cards = (card.only(wanted) for card in self.cards)
        return replace(self, cards=[card for card in cards if card.cases])

    def cases_for_absences(self, panels: Sequence[Panel]) -> list[AuditedCase]:
        """Of those that have every sequence, a bounded number, from as many patients as may be."""
        preprocessing = panels[0].preprocessing
        if not preprocessing.channels.optional:
            return []
        by_patient: dict[int, dict[str, AuditedCase]] = {}
        for one in (one for card in self.cards for one in card.cases):
            if not self.outcomes[one.case.name].missing_sequences:
                by_patient.setdefault(one.group, {})[one.case.name] = one
        # Shuffled, as names sort by site and slices by height.
        random, patients = np.random.default_rng(0), [[*o.values()] for o in by_patient.values()]
        random.shuffle(patients)
        for cases in patients:
            random.shuffle(cases)
        in_turn = [one for turn in zip_longest(*patients) for one in turn if one]
        return in_turn[: _MOST_FOR_ABSENCES[preprocessing.dimensions]]

    def with_absences(self, counted: Iterable[tuple[AuditedCase, CaseCounts]]) -> Self:
        """Takes what `count_absences` gives for each case."""
        by_name, absences = {one.case.name: counts for one, counts in counted if counts}, []
        for card in self.only(lambda one: one.case.name in by_name).cards:
            rows = [
                by_name[one.case.name][card.task.name] | {_ALL_SEQUENCES: served}
                for one, served in zip(card.cases, card.counts(), strict=True)
            ]
            absences.append(replace(card, rows=rows))
        return replace(self, absences=absences)


def count_absences(predictor: Predictor, audit: Audit, case: Case) -> CaseCounts:
    """The served answer's counts without each sequence, less what is then not assessable.

    Empty if what is left cannot be answered, as when the only other sequence is blank.
    """
    scan, channels = read_scan(case.source), predictor.panels[0].preprocessing.channels
    panels = [panel for panel in predictor.panels if panel.task.has_truth(case)]
    truths = [panel.task.truth(case, scan, audit) for panel in panels]
    array, counts = channels.bind(scan), CaseCounts({panel.task.name: {} for panel in panels})
    for place, absent in enumerate(channels.names):
        names = tuple(name for name in channels.names if name != absent)
        lacking = replace(scan, array=np.delete(array, place, 0), channels=names)
        try:
            (ran,) = predictor.run_members([(predictor.preprocess(lacking), PredictOptions())])
            for panel, truth in zip(panels, truths, strict=True):
                task = panel.task
                count = task.count(predictor.fusion.probabilities(panel, ran), truth)
                counts[task.name][absent] = task.assessable_count(count, [absent])
        except ScanError:
            return {}
    return counts
