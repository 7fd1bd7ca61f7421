"""Training every member on Ray Train. The worker that trains a fold also predicts it."""

import copy
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tumorboard.bundles.manifest import SweepResult
from tumorboard.datasets.cache import Cache, read_shard
from tumorboard.ensemble.decoding import choose_decoding
from tumorboard.ensemble.descriptor import filled_in
from tumorboard.ensemble.predictions import OutOfFold
from tumorboard.ensemble.samples import Samples
from tumorboard.errors import StorageError, TumorboardError
from tumorboard.members.build import assemble
from tumorboard.pipeline.dry_run import Reserve, dry_run
from tumorboard.pipeline.ray_train import run_items
from tumorboard.pipeline.run import Run
from tumorboard.pipeline.stages.cache import Cached, CachedTask
from tumorboard.pipeline.work_items import Assignment, assign, head_cases, items_of
from tumorboard.planning.members import without
from tumorboard.planning.plan import Plan, TaskPlan
from tumorboard.reports.training_text import print_plan
from tumorboard.training.config import Outcome
from tumorboard.training.heads import HeadTrainer
from tumorboard.training.trained import TrainedMember
from tumorboard.training.validation import load_weights
from tumorboard.training.work_item import WorkItem

_SHARE_OF_STEPS_TO_KEEP = 0.9
_MOST_THREADS = {2: 1, 3: 4}
_ALONE = np.ones(1)


@dataclass(frozen=True)
class TrainedTask:
    plan: TaskPlan
    """Its ensembles without the members that were left out."""
    cache: Cache
    members: Sequence[TrainedMember]


@dataclass(frozen=True)
class TrainedMembers:
    plan: Plan
    tasks: Sequence[TrainedTask]
    left_out: dict[str, str]
    """Members that could not be trained, and why."""
    reserve: Reserve


def train_members(run: Run, plans: Sequence[Cached]) -> list[TrainedMembers]:
    """Several plans share the workers and the time. The last is the one to be published."""
    prefixes = [*(f"split {number}: " for number in range(1, len(plans))), ""]
    assigned = [assign(run, *pair) for pair in zip(plans, prefixes, strict=True)]
    items = [item for assignments in assigned for item in items_of(assignments)]
    reserves = dry_run(run, plans, assigned[-1])
    deadline = run.budget.training_deadline(reserves[0].seconds)
    shown = [(one.member, one.config) for one in assigned[-1]]
    print_plan(run.screen, plans[-1].plan, shown, deadline - time.monotonic())
    if kept := [item.config.name for item in items if _is_kept(run, item)]:
        run.screen.say(f"Kept from an earlier run: {', '.join(kept)}")
    failed = run_items(run, items, deadline, kept)
    with run.stage("gathering members"):
        return [
            _gathered(run, *parts, failed) for parts in zip(plans, assigned, reserves, strict=True)
        ]


def out_of_fold(run: Run, task: CachedTask | TrainedTask, of: Sequence[TrainedMember]) -> OutOfFold:
    held_out = task.plan.held_out
    return OutOfFold(
        [member.predictions for member in of],
        task.plan.patients[held_out],
        filled_in(task.cache.subset(held_out).stack("descriptor")),
        run.executor(_MOST_THREADS[task.plan.preprocessing.dimensions]),
    )


def _is_kept(run: Run, item: WorkItem) -> bool:
    """Weights that the clock cut well short of their steps are dropped, and trained again."""
    result = run.workspace.result(item.key) if run.job.resume else None
    least_steps = _SHARE_OF_STEPS_TO_KEEP * (item.config.steps or 0)
    cut_short = result and result.notes["hurried"] and result.notes["steps"] < least_steps
    if cut_short or not run.job.resume:
        run.workspace.forget(item.key)
    return bool(result) and not cut_short


def _gathered(
    run: Run,
    cached: Cached,
    assignments: Sequence[Assignment],
    reserve: Reserve,
    failed: Mapping[str, str],
) -> TrainedMembers:
    left_out: dict[str, str] = {}
    members: dict[str, TrainedMember] = {}
    for name in dict.fromkeys(one.member.name for one in assignments):
        tried = [one for one in assignments if one.member.name == name]
        causes = [
            [failed[i.config.name] for i in one.items if i.config.name in failed] for one in tried
        ]
        if not (done := [one for one, why in zip(tried, causes, strict=True) if not why]):
            source = tried[0].member.spec.shares
            left_out[name] = f"shares the weights of '{source}'." if source else causes[0][0]
        else:
            members[name] = _best(run, done) if done[0].member.settings else _trained(run, done[0])
    tasks = [_with_heads(run, task, members, left_out) for task in cached.tasks]
    return TrainedMembers(cached.plan, tasks, left_out, reserve)


def _trained(run: Run, assignment: Assignment) -> TrainedMember:
    member, validations = assignment.member, assignment.validations
    results = [result for item in assignment.items if (result := run.workspace.result(item.key))]
    if len(results) < len(validations):
        raise StorageError(
            f"{run.store}: the trained weights of '{member.name}' are gone. Run the job again."
        )
    *folds, first = (
        load_weights(member.spec, copy.deepcopy(member.built.network).cpu(), weights)
        for weights in (*(one.under("network") for one in results), results[0].out_of_fold)
    )
    predictions = []
    for folder, validation in validations.items():
        found = {key: one for shard in folder.iterdir() for key, one in read_shard(shard).items()}
        predictions += [found[str(case)] for case in validation.cases]
    io, config = assignment.task.plan.io, assignment.config
    return TrainedMember(
        member.spec,
        replace(member.built, network=assemble(member.spec, folds, io)),
        assemble(member.spec, [first], io),
        config,
        [Outcome(**one.notes) for one in results],
        Cache(predictions),
        config.examples(),
    )


def _best(run: Run, candidates: Sequence[Assignment]) -> TrainedMember:
    """The candidate with the least validation loss."""
    task, sweep, best = candidates[0].task, list[SweepResult](), None
    for candidate in candidates:
        member = _trained(run, candidate)
        predictions = out_of_fold(run, task, [member])
        loss = Samples.draw(predictions, task.plan.search_loss).mean_losses(_ALONE[None])[0]
        _, score = choose_decoding(
            [task.plan.task], predictions, [_ALONE] * len(predictions.patients)
        )
        if not best or loss < min(one.validation_loss for one in sweep):
            best = member
        settings = dict(candidate.member.settings)
        sweep.append(SweepResult(settings=settings, validation_loss=loss, validation_score=score))
    assert best
    return replace(best, sweep=tuple(sweep))


def _with_heads(
    run: Run, task: CachedTask, trained: Mapping[str, TrainedMember], left_out: dict[str, str]
) -> TrainedTask:
    """`left_out` gains the heads that lack a backbone."""
    plan = task.plan
    members = [one for one in trained.values() if one.spec.task == plan.task.name]
    for head in plan.heads:
        if lost := left_out.keys() & set(head.inputs):
            left_out[str(head.name)] = f"needs the features of '{min(lost)}'."
    if heads := [head for head in plan.heads if head.name not in left_out]:
        cases = [*plan.held_out, *head_cases(run, task)]
        trainer = HeadTrainer(
            plan.task,
            task.cache.subset(cases),
            len(plan.held_out),
            plan.patients[cases],
            plan.preprocessing.texture,
            run.job.seed,
        )
        members += trainer.fit(heads, trained, Path(tempfile.mkdtemp(dir=run.scratch)))
    if not members:
        causes = " ".join(f"Member '{name}' {why}" for name, why in left_out.items())
        raise TumorboardError(f"No member is left to {plan.task.name}. {causes}")
    ensembles = without(plan.ensembles, left_out) if left_out else plan.ensembles
    return TrainedTask(replace(plan, ensembles=ensembles), task.cache, members)
