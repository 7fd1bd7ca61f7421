"""Scores as text."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from rich.table import Table

from tumorboard.errors import TumorboardError
from tumorboard.reports.screen import Screen

if TYPE_CHECKING:
    from tumorboard.bundles.store import Store
    from tumorboard.inference.evaluation import Comparison, Evaluation

NOT_BY_PATIENT = "NOT by patient: the data has no patient ids, so this may flatter the model"
_PROBLEMS_SHOWN = 10


def plain_table(*columns: str) -> Table:
    return Table(*columns, box=None, header_style="bold", pad_edge=False)


def number(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {number(inner)}" for name, inner in value.items())
    return "-" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)


def unseen_phrase(cases: int, groups: int, by_patient: bool) -> str:
    if by_patient:
        return f"{cases} cases of {groups} unseen patients"
    return f"{cases} unseen cases ({NOT_BY_PATIENT})"


def comparison_sentence(comparison: "Comparison") -> str:
    lead, low, high = comparison.lead
    verdict = "better" if low > 0 else "worse" if high < 0 else "not shown to differ"
    return (
        f"{comparison.score:.4f} against {comparison.score_against:.4f}: {verdict} "
        f"({lead:+.4f}, 95% interval {low:+.4f} to {high:+.4f}, paired by patient)"
    )


def print_evaluation(screen: Screen, evaluation: "Evaluation") -> None:
    unseen = unseen_phrase(evaluation.cases, evaluation.patients, evaluation.by_patient)
    seen = f"{evaluation.seen_cases} cases of patients SEEN in training"
    for title, by_task in ((unseen, evaluation.scores), (seen, evaluation.scores_on_seen_cases)):
        for task, scores in by_task.items():
            screen.say(f"Version {evaluation.version}, {task}, on {title}", "bold")
            for name, value in scores.items():
                screen.say(f"  {name.replace('_', ' ')}: {number(value)}")
            if title is unseen:
                _, low, high = evaluation.intervals[task]
                screen.say(
                    f"  95% interval of the first score, over patients: {low:.4f} to {high:.4f}"
                )
    for task, one in (evaluation.comparisons or {}).items():
        screen.say(f"Against {one.against}, {task}, on {one.patients} patients new to both", "bold")
        screen.say(f"  {comparison_sentence(one)}")
    if evaluation.report:
        screen.say(f"The report is {evaluation.report}")
    if not evaluation.cases:
        screen.say("Every case was seen in training, so these scores say nothing about new scans.")
    if evaluation.problems:
        screen.say(f"{len(evaluation.problems)} problems, all listed by --json:", "bold")
        for problem in evaluation.problems[:_PROBLEMS_SHOWN]:
            screen.say(f"  {problem}")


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
                headlines.append(f"{task.headline} {number(scores.get(task.headline))}")
            summary = ", ".join(headlines) + (
                "" if manifest.data.by_patient else " (not by patient)"
            )
        screen.say(f"{'*' if version == current else ' '} {version}  {summary}")
