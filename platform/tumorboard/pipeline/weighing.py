"""From trained weights to panels: export, validation, the weight search, and what follows it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tumorboard.bundles.manifest import MethodResult, Panel
from tumorboard.ensemble.methods import Weighing
from tumorboard.job import Job
from tumorboard.pipeline.islands import search_weights
from tumorboard.planning.course import Course
from tumorboard.planning.export import as_member, export_pupil
from tumorboard.planning.graduation import Graduation, results_of
from tumorboard.planning.heads import fit_heads
from tumorboard.planning.validation import validate
from tumorboard.reports.screen import Screen
from tumorboard.training.workspace import Workspace


def examine_course(
    course: Course, workspace: Workspace, draft: Path, scratch: Path, screen: Screen
) -> Graduation:
    """Exports the members into the draft of the bundle, and runs them on held-out cases."""
    with screen.waiting("exporting"):
        exported = [export_pupil(course, one, workspace, draft, scratch) for one in course.pupils]
        witnesses = [
            {pupil.name: of_folds[fold] for pupil, of_folds in exported}
            for fold in range(len(course.folds))
        ]
        heads = fit_heads(course, witnesses[0], draft, scratch)
    witnesses[0] |= {one.name: as_member(course, one, draft, one.built.network) for one in heads}
    course = replace(course, pupils=[pupil for pupil, _ in exported] + heads, heads=[])
    evidence, hearings = None, None
    if course.held_out:
        evidence, hearings = validate(course, witnesses, scratch, screen.track)
    weighing = Weighing(list(witnesses[0]), course.ensembles, evidence)
    return Graduation(course, witnesses, weighing, hearings)


def weigh(
    graduations: Sequence[Graduation],
    job: Job,
    time_limit: float | None,
    deadline: float | None,
    draft: Path,
    scratch: Path,
    screen: Screen,
) -> tuple[list[Panel], dict[str, tuple[MethodResult, ...]]]:
    problems = [graduation.weighing.search_problems() for graduation in graduations]
    every = [problem for of_task in problems for problem in of_task]
    with screen.waiting("searching for weights"):
        found = iter(search_weights(every, job.search, job.seed, deadline, scratch / "ray"))
    panels, results = [], {}
    for graduation, of_task in zip(graduations, problems, strict=True):
        searched = [next(found) for _ in of_task]
        methods = graduation.weighing.methods([one.weights for one in searched])
        with screen.waiting("calibrating and compiling"):
            progress = searched[0].progress if searched else []
            panels.append(graduation.panel(methods, progress, draft, time_limit))
            graduation.save_knowledge(draft, job.show_cases)
        results[graduation.course.task.name] = results_of(methods)
    return panels, results
