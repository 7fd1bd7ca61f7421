"""Scores as text."""

from collections.abc import Mapping
from itertools import groupby
from typing import TYPE_CHECKING

from rich.table import Table

from tumorboard.errors import TumorboardError
from tumorboard.reports.facts import score_warnings
from tumorboard.reports.screen import Screen
from tumorboard.tasks.intervals import Interval

if TYPE_CHECKING:
    from tumorboard.bundles.store import Store
    from tumorboard.inference.evaluation import Comparison, Evaluation

NOT_BY_PATIENT = "NOT by patient: the data has no ids, so this may flatter the model"
_PROBLEMS_SHOWN = 10


def plain_table(*columns: str) -> Table:
    return Table(*columns, box=None, header_style="bold", pad_edge=False)


def number(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {number(inner)}" for name, inner in value.items())
    return "-" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)


def unit_of(by_patient: bool) -> str:
    """What scores and intervals count. Without ids, that is a group of like scans."""
    return "patient" if by_patient else "group"


def score_name(key: str, by_patient: bool) -> str:
    return key.replace("_", " ").replace("patient", unit_of(by_patient))


def _count(count: int, thing: str) -> str:
    return f"{count} {thing}{'s' * (count != 1)}"


def unseen_phrase(cases: int, groups: int, by_patient: bool) -> str:
    if by_patient:
        return f"{_count(cases, 'case')} of {_count(groups, 'unseen patient')}"
    return f"{_count(cases, 'unseen case')} ({NOT_BY_PATIENT})"


def interval_phrase(score: Interval, by_patient: bool) -> str:
    unit = unit_of(by_patient)
    if score.low is None:
        return f"no interval, as that needs two {unit}s to score"
    if score.low == score.high:
        return f"no interval, as all {unit}s score the same"
    return f"95% interval {score.low:.4f} to {score.high:.4f}, over {unit}s"


def comparison_sentence(comparison: "Comparison", by_patient: bool) -> str:
    (lead, low, high), unit = comparison.lead, unit_of(by_patient)
    scores = f"{comparison.score:.4f} against {comparison.score_against:.4f}"
    if low is None or high is None:
        return f"{scores}: not shown to differ ({lead:+.4f}; an interval needs two {unit}s)"
    verdict = "better" if low > 0 else "worse" if high < 0 else "not shown to differ"
    return (
        f"{scores}: {verdict} ({lead:+.4f}, 95% interval {low:+.4f} to {high:+.4f}, "
        f"paired by {unit})"
    )


def print_evaluation(screen: Screen, evaluation: "Evaluation") -> None:
    by_patient = evaluation.by_patient
    unseen = unseen_phrase(evaluation.cases, evaluation.patients, by_patient)
    seen = f"{_count(evaluation.seen_cases, 'case')} of {unit_of(by_patient)}s SEEN in training"
    for title, by_task in ((unseen, evaluation.scores), (seen, evaluation.scores_on_seen_cases)):
        for task, scores in by_task.items():
            screen.say(f"Version {evaluation.version}, {task}, on {title}", "bold")
            for name, value in scores.items():
                screen.say(f"  {score_name(name, by_patient)}: {number(value)}")
            if title is unseen:
                headline, span = evaluation.headlines[task], evaluation.intervals[task]
                name = score_name(headline, by_patient)
                screen.say(f"  For {name}: {interval_phrase(span, by_patient)}")
                for line in score_warnings(
                    scores[headline],
                    evaluation.baselines.get(task),
                    evaluation.validation_scores[task],
                ):
                    screen.say(f"  {line}", "bold")
    _print_breakdowns(screen, evaluation)
    for task, one in (evaluation.comparisons or {}).items():
        new = _count(one.patients, unit_of(by_patient))
        screen.say(f"Against {one.against}, {task}, on {new} new to both", "bold")
        screen.say(f"  {comparison_sentence(one, by_patient)}")
    if evaluation.report:
        screen.say(f"The report is {evaluation.report}")
    if evaluation.table:
        screen.say(f"Each case's scores are in {evaluation.table}")
    if not evaluation.cases:
        screen.say("Every case was seen in training, so these scores say nothing about new scans.")
    if evaluation.problems:
        screen.say(f"{len(evaluation.problems)} problems, all listed by --json:", "bold")
        for problem in evaluation.problems[:_PROBLEMS_SHOWN]:
            screen.say(f"  {problem}")


def _print_breakdowns(screen: Screen, evaluation: "Evaluation") -> None:
    from tumorboard.reports.review import review_sentences

    by_patient, headlines = evaluation.by_patient, evaluation.headlines
    for (column, task), groups in groupby(evaluation.groups, lambda one: (one.column, one.task)):
        screen.say(f"By {column}, {task}: {score_name(headlines[task], by_patient)}", "bold")
        for one in groups:
            screen.say(
                f"  {one.value or '(no value)'}: {number(one.scores[headlines[task]])} on "
                f"{_count(one.cases, 'case')} ({interval_phrase(one.interval, by_patient)})"
            )
    for task, absences in evaluation.without_sequence.items():
        screen.say(f"Without one sequence, {task}, on some of the cases", "bold")
        for absent, scores in absences.items():
            shown = scores.get(f"{headlines[task]}_by_region", scores[headlines[task]])
            screen.say(f"  {'with all' if absent == 'all' else f'no {absent}'}: {number(shown)}")
    for line in review_sentences(evaluation.review) if evaluation.cases else ():
        screen.say(line)


def print_versions(screen: Screen, store: "Store") -> None:
    current = store.current()
    # The current one is listed even if its manifest is gone. With none, `bundle` says why.
    versions = sorted({*store.versions(), *filter(None, [current])})
    for version in versions or [store.bundle().manifest.version]:
        try:
            manifest = store.manifest(version)
        except TumorboardError as error:
            summary = str(error)
        else:
            headlines = []
            for task in (panel.task for panel in manifest.panels):
                scores = manifest.results[task.name][-1].test or {}
                name = task.headline.replace("patient", unit_of(manifest.data.by_patient))
                doubted = " (its report has a warning)" * (task.name in manifest.warnings)
                headlines.append(f"{name} {number(scores.get(task.headline))}{doubted}")
            summary = ", ".join(headlines) + (
                "" if manifest.data.by_patient else " (not by patient)"
            )
        screen.say(f"{'*' if version == current else ' '} {version}  {summary}")
