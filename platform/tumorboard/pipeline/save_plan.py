"""`train --save-plan`: a job file with every choice made, from a short trial on the workers."""

import math
import time
from dataclasses import replace
from pathlib import Path

from tumorboard.errors import TumorboardError
from tumorboard.keys import key_of
from tumorboard.pipeline.dry_run import dry_run
from tumorboard.pipeline.ray_train import queues_for, rounds_of, run_items
from tumorboard.pipeline.run import Run
from tumorboard.pipeline.stages.audit import audit_and_split
from tumorboard.pipeline.stages.cache import cache_cases
from tumorboard.pipeline.stages.plan import plan_run
from tumorboard.pipeline.work_items import assign, items_of
from tumorboard.planning.saved_job import as_trained, save_job, settled_job
from tumorboard.reports.training_text import print_plan
from tumorboard.training.config import Outcome

_TRIAL_STEPS = 30
_WORKER_START_SECONDS = 15
_SHARE_FOR_STEPS = 0.9


def save_plan(run: Run, file: Path) -> None:
    """Writes the split beside it. Nothing that is trained is kept."""
    if run.job.cross_validate:
        raise TumorboardError("A saved plan has one split. Remove `cross_validate` to save one.")
    plan = plan_run(run, audit_and_split(run))
    cached = cache_cases(run, plan)
    assignments = assign(run, cached)
    (reserve,) = dry_run(run, [cached], assignments)
    seconds = run.budget.training_deadline(reserve.seconds) - time.monotonic()
    print_plan(run.screen, plan, [(one.member, one.config) for one in assignments], seconds)
    rounds = rounds_of(queues_for(items_of(assignments), run.hardware))

    untuned = [one for one in assignments if not (one.member.spec.shares or one.member.settings)]
    trials = [
        replace(
            item,
            key=key_of(item.key),
            config=replace(item.config, steps=_TRIAL_STEPS),
            validations={},
        )
        for item in (one.items[0] for one in untuned)
    ]
    failed, specs = run_items(run, trials), {spec.name: spec for spec in plan.job.members}
    for assignment, trial in zip(untuned, trials, strict=True):
        name, config = assignment.member.name, assignment.items[0].config
        result = run.workspace.result(trial.key)
        run.workspace.forget(trial.key)
        if not result:
            raise TumorboardError(f"Member '{name}' {failed[config.name]}")
        outcome = Outcome(**result.notes)
        share = _SHARE_FOR_STEPS * (seconds - _WORKER_START_SECONDS) / rounds
        fitting = min(config.most_steps, share / max(outcome.pace, 1e-6))
        steps = config.steps or max(1, math.floor(fitting))
        specs[name] = as_trained(assignment.member.spec, [replace(outcome, steps=steps)])

    plan.split.save(split_file := file.absolute().with_suffix(".split.csv"))
    ensembles = (spec for task in plan.tasks for spec in task.ensembles)
    save_job(settled_job(plan, specs.values(), ensembles, split_file), file)
    run.screen.say(f"Saved the plan. Next: tumorboard train {file}")
