"""Scoring a bundle on labelled data, with the patients that it has seen kept apart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from safetensors.numpy import load_file

from tumorboard.bundles.manifest import SIGNATURES_FILE, Panel
from tumorboard.datasets.audit import Audit
from tumorboard.datasets.audited import AuditedCase
from tumorboard.datasets.case import Case
from tumorboard.datasets.signatures import seen_groups
from tumorboard.errors import ScanError, TumorboardError
from tumorboard.inference.groups import GroupScores, group_scores
from tumorboard.inference.outcomes import Scored, SelfAssessment, count_absences
from tumorboard.inference.prediction import Prediction
from tumorboard.inference.predictor import Predictor
from tumorboard.inference.review import ReviewScores, review_scores
from tumorboard.inference.scoring import CaseCounts, Scorecard, count_case, scorecards
from tumorboard.schema import Record
from tumorboard.tasks import Scores
from tumorboard.tasks.intervals import Baseline, Interval, baseline_of, interval
from tumorboard.tasks.reporting import reporter_of
from tumorboard.workers import ordered_map

Progress = Callable[[int, int], None]


class Comparison(Record):
    """One task's headline score under two versions, on the patients that neither has seen."""

    against: str
    cases: int
    patients: int
    score: float
    score_against: float
    lead: Interval


class Evaluation(Record):
    version: str
    by_patient: bool
    """False where the data has no patient ids: one patient may then be both seen and unseen."""
    cases: int
    patients: int
    scores: dict[str, Scores]
    """By task, on the `cases` of `patients` that the bundle has not seen."""
    headlines: dict[str, str]
    """By task, the name of the headline score."""
    intervals: dict[str, Interval]
    """By task, for the headline score."""
    baselines: dict[str, Baseline]
    """For the tasks that have one."""
    validation_scores: dict[str, float | None]
    """By task, the headline score on the bundle's own validation cases."""
    review: ReviewScores
    groups: list[GroupScores]
    """For each value of each column that was asked for."""
    without_sequence: dict[str, dict[str, Scores]]
    """By task, then by the sequence left out, on some of the cases. `all` is with none left out."""
    seen_cases: int
    scores_on_seen_cases: dict[str, Scores]
    comparisons: dict[str, Comparison] | None = None
    problems: list[str]
    """Files that were not scored, and why."""
    report: str | None = None
    table: str | None = None


@dataclass(frozen=True)
class Examination:
    version: str
    unseen: Scored
    seen: Scored
    problems: list[str]
    validation_scores: dict[str, float | None]

    def summary(
        self, audit: Audit, group_by: Sequence[str], against: "Examination | None" = None
    ) -> Evaluation:
        cases = {one.case.name: one.group for card in self.unseen.cards for one in card.cases}
        return Evaluation(
            version=self.version,
            by_patient=audit.by_patient,
            cases=len(cases),
            patients=len(set(cases.values())),
            scores={card.task.name: card.scores() for card in self.unseen.cards},
            headlines={card.task.name: card.task.headline for card in self.unseen.cards},
            intervals={card.task.name: interval(card.shares()) for card in self.unseen.cards},
            baselines={
                card.task.name: baseline
                for card in self.unseen.cards
                if (baseline := baseline_of(card.task, card.counts(), card.patients))
            },
            validation_scores=self.validation_scores,
            review=review_scores(self.unseen),
            groups=list(group_scores(self.unseen.cards, group_by)),
            without_sequence={
                card.task.name: {method: card.scores(method) for method in card.methods}
                for card in self.unseen.absences
            },
            seen_cases=len({one.case.name for card in self.seen.cards for one in card.cases}),
            scores_on_seen_cases={card.task.name: card.scores() for card in self.seen.cards},
            comparisons=self._compared(against) if against else None,
            problems=[str(problem) for problem in audit.problems] + self.problems,
        )

    def _compared(self, other: "Examination") -> dict[str, Comparison]:
        theirs = {card.task.name: card for card in other.unseen.cards}
        comparisons = {}
        for card in (card for card in self.unseen.cards if card.task.name in theirs):
            one, two = _on_common_cases([card, theirs[card.task.name]])
            if one.cases:
                comparisons[card.task.name] = Comparison(
                    against=other.version,
                    cases=len(one.cases),
                    patients=len(set(one.patients)),
                    score=interval(one.shares()).value,
                    score_against=interval(two.shares()).value,
                    lead=interval(one.shares(), two.shares()),
                )
        if not comparisons:
            raise TumorboardError(
                f"Versions {self.version} and {other.version} cannot be compared: they share no "
                "task with a case that is new to both. Give other data."
            )
        return comparisons


def _on_common_cases(cards: Sequence[Scorecard]) -> list[Scorecard]:
    common = set.intersection(*({one.case.name for one in card.cases} for card in cards))
    return [card.only(lambda one: one.case.name in common) for card in cards]


def examine(
    predictor: Predictor,
    audit: Audit,
    progress: Progress,
    on_answer: Callable[[Case, Prediction], None] = lambda case, answer: None,
) -> Examination:
    audit.require_usable()
    tasks = [panel.task for panel in predictor.panels]
    cases = [one for one in audit.cases if any(task.has_truth(one.case) for task in tasks)]
    if not cases:
        needs = " or ".join(task.needs for task in tasks)
        raise TumorboardError(f"The data has nothing to score this model on. It needs {needs}.")
    groups = seen_groups(audit, load_file(predictor.bundle.file(SIGNATURES_FILE))["signatures"])
    scored, failures = score_cases(predictor, audit, cases, progress, on_answer)
    if len(failures) == len(cases):
        raise TumorboardError(f"No case could be scored. {failures[0]}")
    cards = {card.task.name: card for card in scored.cards}
    return Examination(
        predictor.version,
        scored.only(lambda one: one.group not in groups),
        scored.only(lambda one: one.group in groups),
        failures,
        {
            panel.task.name: comparable_validation_score(panel, cards.get(panel.task.name))
            for panel in predictor.panels
        },
    )


def comparable_validation_score(panel: Panel, card: Scorecard | None) -> float | None:
    """None where one score is by patient and the other by scan."""
    return None if card and card.task.headline != panel.task.headline else panel.validation_score


def score_cases(
    predictor: Predictor,
    audit: Audit,
    cases: Sequence[AuditedCase],
    progress: Progress,
    on_answer: Callable[[Case, Prediction], None] = lambda case, answer: None,
) -> tuple[Scored, list[str]]:
    """The results, and why any case could not be scored. `on_answer` is called on any thread."""

    def attempt(audited: AuditedCase) -> tuple[CaseCounts, SelfAssessment] | str:
        try:
            counts, ran = count_case(predictor, audit, audited.case)
            on_answer(audited.case, answer := predictor.fusion(ran))
        except ScanError as error:
            return str(error)
        return counts, SelfAssessment.of(answer)

    rows, outcomes, failures = [], {}, []
    results = ordered_map(attempt, cases, predictor.scans_at_once)
    for done, (audited, result) in enumerate(zip(cases, results, strict=True), 1):
        if isinstance(result, str):
            failures.append(result)
        else:
            rows.append((audited, result[0]))
            outcomes[audited.case.name] = result[1]
        progress(done, len(cases))
    labelled = [one.case for one in cases]
    cards = [
        replace(card, task=reporter_of(card.task).for_labels_of(labelled))
        for card in scorecards(predictor.panels, rows)
        if card.cases
    ]
    return Scored(cards, outcomes), failures


def with_absences(
    examination: Examination, predictor: Predictor, audit: Audit, progress: Progress
) -> Examination:
    """With some unseen cases scored again without each sequence, where the model allows that."""
    cases, rows = examination.unseen.cases_for_absences(predictor.panels), []
    counted = ordered_map(
        lambda one: count_absences(predictor, audit, one.case), cases, predictor.scans_at_once
    )
    for row in zip(cases, counted, strict=True):
        rows.append(row)
        progress(len(rows), len(cases))
    return replace(examination, unseen=examination.unseen.with_absences(rows))
