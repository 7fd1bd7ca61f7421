"""Scores as text."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from rich.table import Table

from tumorboard.errors import TumorboardError
from tumorboard.reports.screen import Screen

if TYPE_CHECKING:
    from tumorboard.bundles.store import Store
    from tumorboard.inference.evaluation import Evaluation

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


def print_evaluation(screen: Screen, evaluation: "Evaluation") -> None:
    unseen = unseen_phrase(evaluation.cases, evaluation.patients, evaluation.by_patient)
    seen = f"{evaluation.seen_cases} cases of patients SEEN in training"
    for title, by_task in ((unseen, evaluation.scores), (seen, evaluation.scores_on_seen_cases)):
        for task, scores in by_task.items():
            screen.say(f"Version {evaluation.version}, {task}, on {title}", "bold")
            for name, value in scores.items():
                screen.say(f"  {name.replace('_', ' ')}: {number(value)}")
    if not evaluation.cases:
        screen.say("Every case was seen in training, so these scores say nothing about new scans.")
    if evaluation.problems:
        screen.say(f"{len(evaluation.problems)} problems, all listed by --json:", "bold")
        for problem in evaluation.problems[:_PROBLEMS_SHOWN]:
            screen.say(f"  {problem}")


def print_versions(screen: Screen, store: "Store") -> None:
    for version in store.versions() or [store.bundle().manifest.version]:
        try:
            manifest = store.bundle(version).manifest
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
        screen.say(f"{'*' if version == store.current() else ' '} {version}  {summary}")
