"""Planning a run on the cluster at hand, and saving the plan as a job."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tumorboard.datasets.audit import Audit
from tumorboard.datasets.splits import Split
from tumorboard.errors import TumorboardError
from tumorboard.job import Job
from tumorboard.members.hub import is_at_hand
from tumorboard.pipeline.fan_out import check_fit, crew_for
from tumorboard.pipeline.nodes import worker_speed
from tumorboard.pipeline.school import School
from tumorboard.planning.budget import DEFAULT_SECONDS
from tumorboard.planning.course import Course
from tumorboard.planning.fine_tuning import Earlier
from tumorboard.planning.hardware import Hardware, Speed
from tumorboard.planning.members import name_members
from tumorboard.planning.planner import FOR_PICTURES, Planner
from tumorboard.planning.preparation import Preparation
from tumorboard.planning.preprocessing import choose_preprocessing
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.reports.screen import Screen
from tumorboard.tasks import Task
from tumorboard.training.lesson import Outcome
from tumorboard.training.workspace import Workspace, key_of

_TRIAL_STEPS = 30
_WORKER_START_SECONDS = 15


@dataclass(frozen=True)
class Plan:
    job: Job
    """With `folds` and `last_fit` settled."""
    courses: list[Course]
    speed: Speed


def make_plan(
    job: Job,
    audit: Audit,
    split: Split,
    tasks: Sequence[Task],
    hardware: Hardware,
    workspace: Workspace,
    earlier: Earlier | None,
    scratch: Path,
    screen: Screen,
) -> Plan:
    for member in job.members:
        check_fit(member.name or member.model, member.workers, hardware)
    # Remembered, so that a resumed run comes to the same plan.
    occasion = key_of(audit.fingerprint, hardware, job.time_limit)
    speed = Speed(*workspace.remembered(occasion, lambda: worker_speed(hardware)))
    seconds = job.time_limit or DEFAULT_SECONDS
    planner = Planner(
        tasks, split.train + split.validation, audit.dimensions, hardware, speed, seconds
    )
    # A job that lists its members gets what it says, and no more.
    automatic = not job.members
    folds = job.folds or (planner.folds() if automatic and not job.last_fit else 1)
    last_fit = automatic and folds == 1 if job.last_fit is None else job.last_fit
    specs = name_members(job.members or planner.members(folds, is_at_hand), [t.name for t in tasks])
    job = job.model_copy(update={"folds": folds, "last_fit": last_fit})
    if automatic and audit.dimensions == 2:
        given = job.augment.model_dump(exclude_unset=True)
        job = job.model_copy(update={"augment": FOR_PICTURES.model_copy(update=given)})
    preparation = Preparation(job, audit, split, hardware, scratch, screen.track, earlier)

    def preprocessing_for(task: Task) -> Preprocessing:
        if earlier and (inherited := earlier.preprocessing(task.name)):
            return inherited
        options = job.preprocess
        sizes = [spec.size for spec in specs[task.name] if not spec.is_head]
        if not options.size and audit.dimensions == 2 and sizes and all(sizes):
            options = options.model_copy(update={"size": max(filter(None, sizes))})
        training = [one for one in split.train if task.has_truth(one.case)]
        return choose_preprocessing(audit, task, training, options, planner)

    # Masks go first: a classifier whose weights a segmenter shares must see what that one does.
    courses: dict[str, Course] = {}
    for task in sorted(tasks, key=lambda task: not task.dense):
        sharing = [c for c in courses.values() if any(p.spec.shares for p in c.pupils)]
        chosen = sharing[0].preprocessing if sharing else preprocessing_for(task)
        if sharing and (augmentation := sharing[0].pupils[0].lessons[0].augmentation):
            # Nor may it be mirrored, if the masks may not.
            alike = job if augmentation.flip else job.model_copy(update={"augment": augmentation})
            preparation = replace(preparation, job=alike)
        courses[task.name] = preparation.course(task, specs[task.name], chosen, *sharing)
    guided = {p.name for c in courses.values() for p in c.pupils if p.lessons[0].guide}
    for pupil in (pupil for course in courses.values() for pupil in course.pupils):
        if pupil.spec.shares and pupil.spec.shares not in guided:
            raise TumorboardError(
                f"Member '{pupil.name}' shares the weights of '{pupil.spec.shares}', which learns "
                "masks only if it is trained too, on pictures that all have one. Remove `shares`."
            )
    return Plan(job, [courses[task.name] for task in tasks], speed)


def with_step_counts(
    school: School, courses: Sequence[Course], deadline: float | None
) -> list[Course]:
    """Each pupil with the outcome that a short trial on the real workers leads one to expect."""
    seconds = deadline and deadline - time.monotonic() - _WORKER_START_SECONDS
    pupils = [p for course in courses for p in course.pupils if not (p.spec.shares or p.settings)]
    units = [unit for pupil in pupils for unit in school.units(pupil)]
    trials = [
        replace(unit, key=key_of(unit.key), lesson=replace(unit.lesson, steps=_TRIAL_STEPS))
        for unit in (school.units(pupil)[0] for pupil in pupils)
    ]
    school.train(trials, None)
    expected: dict[str, Outcome] = {}
    for pupil, trial in zip(pupils, trials, strict=True):
        result, lesson = school.workspace.result(trial.key), pupil.lessons[0]
        school.workspace.forget(trial.key)
        if not result:
            raise TumorboardError(f"Member '{pupil.name}' diverges or runs out of memory at once.")
        outcome = Outcome(**result.notes)
        alike = [unit for unit in units if unit.workers == trial.workers]
        turns = -(-len(alike) // crew_for(alike, school.hardware)[0])
        share = trial.workers * len(alike) / sum(unit.workers for unit in units) / turns
        fitting = 0.95 * seconds * share / max(outcome.pace, 1e-6) if seconds else lesson.most_steps
        steps = lesson.steps or max(1, min(lesson.most_steps, int(fitting)))
        expected[pupil.name] = replace(outcome, steps=steps)
    return [
        replace(
            course,
            pupils=[
                replace(p, outcomes=(expected[p.name],)) if p.name in expected else p
                for p in course.pupils
            ],
        )
        for course in courses
    ]
