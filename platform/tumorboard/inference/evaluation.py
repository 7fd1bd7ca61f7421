"""Scoring a bundle on labelled data, with the patients that it has seen kept apart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from safetensors.numpy import load_file

from tumorboard.bundles.manifest import SIGNATURES_FILE
from tumorboard.datasets.audit import Audit
from tumorboard.datasets.signatures import seen_groups
from tumorboard.errors import TumorboardError
from tumorboard.inference.predictor import Predictor
from tumorboard.inference.scoring import Scorecard, score_cases
from tumorboard.schema import Record
from tumorboard.tasks import Scores
from tumorboard.tasks.intervals import Baseline, Interval, baseline_of, interval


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
    seen_cases: int
    scores_on_seen_cases: dict[str, Scores]
    comparisons: dict[str, Comparison] | None = None
    problems: list[str]
    """Files that were not scored, and why."""
    report: str | None = None


@dataclass(frozen=True)
class Examination:
    version: str
    unseen: list[Scorecard]
    seen: list[Scorecard]
    problems: list[str]
    validation_scores: dict[str, float | None]

    def summary(self, audit: Audit, against: "Examination | None" = None) -> Evaluation:
        cases = {one.case.name: one.group for card in self.unseen for one in card.cases}
        return Evaluation(
            version=self.version,
            by_patient=audit.by_patient,
            cases=len(cases),
            patients=len(set(cases.values())),
            scores={card.task.name: card.scores() for card in self.unseen},
            headlines={card.task.name: card.task.headline for card in self.unseen},
            intervals={card.task.name: interval(card.shares()) for card in self.unseen},
            baselines={
                card.task.name: baseline
                for card in self.unseen
                if (baseline := baseline_of(card.task, card.counts(), card.patients))
            },
            validation_scores=self.validation_scores,
            seen_cases=len({one.case.name for card in self.seen for one in card.cases}),
            scores_on_seen_cases={card.task.name: card.scores() for card in self.seen},
            comparisons=self._compared(against) if against else None,
            problems=[str(problem) for problem in audit.problems] + self.problems,
        )

    def _compared(self, other: "Examination") -> dict[str, Comparison]:
        theirs = {card.task.name: card for card in other.unseen}
        comparisons = {}
        for card in (card for card in self.unseen if card.task.name in theirs):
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
    predictor: Predictor, audit: Audit, progress: Callable[[int, int], None]
) -> Examination:
    audit.require_usable()
    tasks = [panel.task for panel in predictor.panels]
    cases = [one for one in audit.cases if any(task.has_truth(one.case) for task in tasks)]
    if not cases:
        needs = " or ".join(task.needs for task in tasks)
        raise TumorboardError(f"The data has nothing to score this model on. It needs {needs}.")
    groups = seen_groups(audit, load_file(predictor.bundle.file(SIGNATURES_FILE))["signatures"])
    cards, failures = score_cases(predictor, audit, cases, progress)
    if len(failures) == len(cases):
        raise TumorboardError(f"No case could be scored. {failures[0].cause}")
    unseen = [card.only(lambda one: one.group not in groups) for card in cards]
    seen = [card.only(lambda one: one.group in groups) for card in cards]
    return Examination(
        predictor.version,
        [card for card in unseen if card.cases],
        [card for card in seen if card.cases],
        [failure.cause for failure in failures],
        {panel.task.name: panel.validation_score for panel in predictor.panels},
    )
