"""What `train` shows: the data, the plan, the results and the next command."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tumorboard.bundles.manifest import REPORT_FILE, Manifest, Panel
from tumorboard.datasets.audit import Audit
from tumorboard.datasets.splits import Split
from tumorboard.reports.audit_text import print_audit
from tumorboard.reports.facts import panel_facts, setbacks
from tumorboard.reports.scores_text import number, plain_table, unseen_phrase
from tumorboard.reports.screen import Screen

if TYPE_CHECKING:
    from tumorboard.planning.course import Course
    from tumorboard.planning.hardware import Hardware, Speed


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
    screen: Screen,
    courses: Sequence["Course"],
    hardware: "Hardware",
    speed: "Speed",
    seconds: float | None,
) -> None:
    count = sum(not pupil.spec.shares for course in courses for pupil in course.pupils)
    folds = len(courses[0].folds)
    devices = f"{hardware.gpus} GPU" if hardware.gpus else f"{hardware.cpus} CPU core"
    plan = f"{count} members{f' in {folds} folds' * (folds > 1)} on {devices}"
    plan += f"{'s' * (hardware.devices > 1)} of {speed.reduced:.0f} GFLOPS"
    plan += f", for up to {_duration(seconds)}" if seconds else ""
    screen.say(f"\nPlan: {plan if count else 'heads only'}", "bold")
    table = plain_table("member", "task", "input", "starts from", "batch", "rate", "steps")
    for course in courses:
        for pupil in course.pupils:
            lesson = pupil.lessons[0]
            name = lesson.name if pupil.settings else pupil.name
            if pupil.spec.shares:
                table.add_row(name, course.task.name, "", f"the weights of {pupil.spec.shares}")
                continue
            table.add_row(
                name,
                course.task.name + ", guided by masks" * bool(lesson.guide),
                " x ".join(map(str, course.preprocessing.window)),
                pupil.built.weights or ("its factory" if ":" in pupil.spec.model else "scratch"),
                str(lesson.batch_size),
                f"{lesson.learning_rate:g}",
                str(lesson.steps or "to fit"),
            )
        for head in course.heads:
            table.add_row(head.name, course.task.name, " + ".join(head.inputs))
    screen.console.print(table)


def print_results(screen: Screen, manifest: Manifest, further_scores: Sequence[str]) -> None:
    data, tested = manifest.data, "no test cases, so no score"
    if data.cases["test"]:
        unseen = unseen_phrase(data.cases["test"], data.groups["test"], data.by_patient)
        tested = f"tested on {unseen}"
    for panel in manifest.panels:
        _print_sweeps(screen, panel)
        screen.say(f"\nResults, {panel.task.name}: {tested}", "bold")
        scores = [panel.task.headline]
        scores += [name for name in further_scores if name in panel.task.further_scores]
        headers = (f"test {name.replace('_', ' ')}" for name in scores)
        table = plain_table("method", "weights", "steps", "validation loss", *headers)
        training = {member.name: member.training for member in panel.members}
        results = manifest.results[panel.task.name]
        for result in results:
            served, alone = result is results[-1], training.get(result.method)
            shown = [weight for weight in result.weights or () if weight or len(training) <= 5]
            weights = " ".join(f"{weight:.2f}" for weight in shown)
            table.add_row(
                f"{result.method} (served)" if served else result.method,
                "" if alone else weights or "by scan",
                _steps(alone) if alone else "",
                number(result.validation_loss),
                *(number(result.test and result.test[name]) for name in scores),
                style="bold" if served else None,
            )
        screen.console.print(table)
        for line in panel_facts(panel):
            screen.say(line)
    for line in setbacks(manifest):
        screen.say(line, "bold")


def _steps(folds: Sequence[Mapping[str, Any]]) -> str:
    hurried = any(fold["hurried"] for fold in folds)
    return "/".join(dict.fromkeys(str(fold["steps"]) for fold in folds)) + " (hurried)" * hurried


def _print_sweeps(screen: Screen, panel: Panel) -> None:
    for member in (member for member in panel.members if member.sweep):
        screen.say(f"\nSweep, {member.name}: the first is kept", "bold")
        headline = f"validation {panel.task.headline.replace('_', ' ')}"
        table = plain_table("settings", "validation loss", headline)
        for tried in sorted(member.sweep, key=lambda one: one.validation_loss):
            table.add_row(
                *map(number, (tried.settings, tried.validation_loss, tried.validation_score))
            )
        screen.console.print(table)


def print_next_steps(screen: Screen, bundle: str, run: Path, store: str, seconds: float) -> None:
    screen.say(f"\nPublished {bundle} after {_duration(seconds)}.")
    screen.say(f"The report is {run / REPORT_FILE}")
    screen.say("Beside it are the split, the audit and the job as it ran.")
    screen.say(f"Next: tumorboard predict {shlex.quote(store)} SCANS --out predictions")
    screen.say(f"  or: tumorboard serve {shlex.quote(store)}")


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
