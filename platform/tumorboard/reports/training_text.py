"""What `train` shows: the data, the plan, the results and the next command."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tumorboard.bundles.bundle import Bundle
from tumorboard.datasets.audit import Audit
from tumorboard.datasets.splits import Split
from tumorboard.reports.audit_text import print_audit
from tumorboard.reports.scores_text import number, plain_table, unseen_phrase
from tumorboard.reports.screen import Screen

if TYPE_CHECKING:
    from tumorboard.planning.course import Course
    from tumorboard.planning.hardware import Hardware


def print_data(screen: Screen, audit: Audit, split: Split) -> None:
    print_audit(audit, screen.console, brief=True)
    parts = {"train": split.train, "validation": split.validation, "test": split.test}
    unit = "patients" if audit.by_patient else "groups"
    sizes = (
        f"{part} {len(cases)} ({len({one.group for one in cases})} {unit})"
        for part, cases in parts.items()
    )
    screen.say(f"Split: {', '.join(sizes)}")
    for note in split.notes:
        screen.say(f"  {note}")


def print_plan(
    screen: Screen, courses: Sequence["Course"], hardware: "Hardware", seconds: float | None
) -> None:
    count = sum(len(course.pupils) for course in courses)
    worker = "a GPU" if hardware.gpus else f"{hardware.threads_each(count)} CPU"
    span = f", for up to {_duration(seconds)}" if seconds else ""
    screen.say(
        f"\nPlan: {count} members, {hardware.workers(count)} at a time on {worker} each{span}",
        "bold",
    )
    table = plain_table("member", "task", "input", "starts from", "batch", "rate", "steps")
    for course in courses:
        for pupil in course.pupils:
            table.add_row(
                pupil.lesson.name,
                course.task.name,
                " x ".join(map(str, course.preprocessing.window)),
                pupil.built.weights or ("its factory" if ":" in pupil.spec.model else "scratch"),
                str(pupil.lesson.batch_size),
                f"{pupil.lesson.learning_rate:g}",
                str(pupil.lesson.steps or "to fit"),
            )
    screen.console.print(table)


def print_results(screen: Screen, bundle: Bundle, run: Path, store: str, seconds: float) -> None:
    manifest, data = bundle.manifest, bundle.manifest.data
    tested = "no test cases, so no score"
    if data.cases["test"]:
        tested = "tested on " + unseen_phrase(
            data.cases["test"], data.groups["test"], data.by_patient
        )
    for panel in manifest.panels:
        screen.say(f"\nResults, {panel.task.name}: {tested}", "bold")
        headline = panel.task.headline
        table = plain_table(
            "method", "weights", "steps", "validation loss", f"test {headline.replace('_', ' ')}"
        )
        training = {member.name: member.training for member in panel.members}
        for result in manifest.results[panel.task.name]:
            served, alone = result.weights is None, training.get(result.method)
            weights = " ".join(
                f"{weight:.2f}" for weight in result.weights or panel.routing.weights
            )
            table.add_row(
                f"{result.method} (served)" if served else result.method,
                "by scan" if served and panel.routing.strength else "" if alone else weights,
                f"{alone['steps']}{' (hurried)' * alone['hurried']}" if alone else "",
                number(result.validation_loss),
                number(result.test and result.test[headline]),
                style="bold" if served else None,
            )
        screen.console.print(table)
    screen.say(f"\nPublished {bundle.folder} after {_duration(seconds)}.")
    screen.say(f"The split, the audit and the job as it ran are in {run}")
    screen.say(f"Next: tumorboard predict {shlex.quote(store)} SCANS --out predictions")
    screen.say(f"  or: tumorboard serve {shlex.quote(store)}")


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
