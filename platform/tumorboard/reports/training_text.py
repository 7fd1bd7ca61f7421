"""What `train` shows: the data, the plan, the results and the next command."""

import math
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tumorboard.bundles.manifest import REPORT_FILE, Manifest, Panel
from tumorboard.datasets.audit import Audit
from tumorboard.datasets.splits import Split
from tumorboard.inference.scoring import Scorecard
from tumorboard.reports.facts import incidents, panel_facts
from tumorboard.reports.score_tables import distinct_methods, repeats_sentence
from tumorboard.reports.scores_text import (
    interval_phrase,
    number,
    plain_table,
    score_name,
    unit_of,
    unseen_phrase,
)
from tumorboard.reports.screen import Screen
from tumorboard.tasks.intervals import Interval

if TYPE_CHECKING:
    from tumorboard.planning.plan import MemberPlan, Plan
    from tumorboard.training.config import TrainConfig


def _print_split(screen: Screen, audit: Audit, split: Split) -> None:
    parts = {"train": split.train, "validation": split.validation, "test": split.test}
    sizes = (
        f"{part} {len(cases)} ({len({one.group for one in cases})} {unit_of(audit.by_patient)}s)"
        for part, cases in parts.items()
    )
    screen.say(f"Split: {', '.join(sizes)}")
    for note in split.notes:
        screen.say(f"  {note}")


def print_plan(
    screen: Screen,
    plan: "Plan",
    members: Sequence[tuple["MemberPlan", "TrainConfig"]],
    seconds: float,
) -> None:
    _print_split(screen, plan.audit, plan.split)
    count = sum(not member.spec.shares for member, _ in members)
    hardware, folds = plan.hardware, len(plan.tasks[0].folds)
    devices = f"{hardware.gpus} GPU" if hardware.gpus else f"{hardware.cpus} CPU core"
    title = f"{count} members{f' in {folds} folds' * (folds > 1)} on {devices}"
    title += f"{'s' * (hardware.devices > 1)} of {plan.speed.reduced:.0f} GFLOPS"
    title += f", for up to {_duration(seconds)}" if math.isfinite(seconds) else ""
    screen.say(f"\nPlan: {title if count else 'heads only'}", "bold")
    if earlier := plan.job.start_from:
        screen.say(f"Each member starts from its weights in {earlier}, if it is there.")
    start = "if new, starts from" if earlier else "starts from"
    table = plain_table("member", "task", "input", start, "batch", "rate", "steps")
    for member, config in members:
        if source := member.spec.shares:
            table.add_row(member.label, config.task.name, "", f"the weights of {source}")
            continue
        untrained = "its factory" if ":" in member.spec.model else "scratch"
        table.add_row(
            member.label,
            " + ".join(task.name for task in (config.task, config.auxiliary) if task),
            " x ".join(map(str, config.window)),
            "the base bundle" if plan.job.start_from else member.built.weights or untrained,
            str(config.batch_size),
            f"{config.learning_rate:g}",
            str(config.steps or "to fit"),
        )
    for head in (head for task in plan.tasks for head in task.heads):
        table.add_row(head.name, head.task, " + ".join(head.inputs))
    screen.console.print(table)


def print_results(
    screen: Screen, manifest: Manifest, cards: Sequence[Scorecard], further_scores: Sequence[str]
) -> None:
    data = manifest.data
    tested = {
        card.task.name: "tested on "
        + unseen_phrase(len(card.cases), len(set(card.patients)), data.by_patient)
        for card in cards
    }
    for panel in manifest.panels:
        _print_sweeps(screen, panel, data.by_patient)
        cases = tested.get(panel.task.name, "no test cases, so no score")
        screen.say(f"\nResults, {panel.task.name}: {cases}", "bold")
        scores = [panel.task.headline]
        scores += [name for name in further_scores if name in panel.task.further_scores]
        headers = (f"test {score_name(name, data.by_patient)}" for name in scores)
        table = plain_table("method", "weights", "steps", "device", "validation loss", *headers)
        training = {member.name: member.training for member in panel.members}
        results = manifest.results[panel.task.name]
        headline = {one.method: one.test and one.test[scores[0]] for one in results}
        methods = distinct_methods(panel, results, headline)
        for result in (one for one in results if one.method in methods):
            served, alone = result is results[-1], training.get(result.method)
            if len(training) == 1 and served:  # its row stands for the only member's
                (alone,) = training.values()
            shown = [weight for weight in result.weights or () if weight or len(training) <= 5]
            weights = " ".join(f"{weight:.2f}" for weight in shown)
            table.add_row(
                f"{result.method} (served)" if served else result.method,
                "" if alone else weights or "by scan",
                _steps(alone) if alone else "",
                "/".join(dict.fromkeys(fold["device"] for fold in alone or ())),
                number(result.validation_loss),
                *(number(result.test and result.test[name]) for name in scores),
                style="bold" if served else None,
            )
        screen.console.print(table)
        for line in filter(None, [repeats_sentence(methods), *panel_facts(panel)]):
            screen.say(line)
        for line in manifest.warnings.get(panel.task.name, ()):
            screen.say(line, "bold")
    for line in incidents(manifest):
        screen.say(line, "bold")


def _steps(folds: Sequence[Mapping[str, Any]]) -> str:
    hurried = any(fold["hurried"] for fold in folds)
    return "/".join(dict.fromkeys(str(fold["steps"]) for fold in folds)) + " (hurried)" * hurried


def _print_sweeps(screen: Screen, panel: Panel, by_patient: bool) -> None:
    for member in (member for member in panel.members if member.sweep):
        screen.say(f"\nSweep, {member.name}: the first is kept", "bold")
        headline = f"validation {score_name(panel.task.headline, by_patient)}"
        table = plain_table("settings", "validation loss", headline)
        for tried in sorted(member.sweep, key=lambda one: one.validation_loss):
            table.add_row(
                *map(number, (tried.settings, tried.validation_loss, tried.validation_score))
            )
        screen.console.print(table)


def print_cross_validation(
    screen: Screen,
    cards: Mapping[str, Sequence[Scorecard]],
    overall: Mapping[str, Interval],
    by_patient: bool,
    folder: Path,
) -> None:
    for task, folds in cards.items():
        headline, cases = folds[0].task.headline, sum(len(card.cases) for card in folds)
        unseen = unseen_phrase(cases, sum(len(set(card.patients)) for card in folds), by_patient)
        screen.say(f"\nCross-validation, {task}: {len(folds)} folds, {unseen}", "bold")
        screen.say(
            f"  {score_name(headline, by_patient)} {overall[task].value:.4f} "
            f"({interval_phrase(overall[task], by_patient)})"
        )
        screen.say(f"  by fold: {' '.join(number(card.scores()[headline]) for card in folds)}")
    screen.say(f"Each case's fold, answer and mask are in {folder}")


def print_next_steps(screen: Screen, bundle: str, run: Path, store: str, seconds: float) -> None:
    screen.say(f"\nPublished {bundle} after {_duration(seconds)}.")
    screen.say(f"The report is {run / REPORT_FILE}")
    screen.say(
        "Beside it are each tested case's scores, the split, the audit and the job as it ran."
    )
    screen.say(f"Next: tumorboard predict {shlex.quote(store)} SCANS --out predictions")
    screen.say(f"  or: tumorboard serve {shlex.quote(store)}")


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
