"""From cached tasks to the work items that train and validate their members."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tumorboard.keys import key_of
from tumorboard.pipeline.run import Run
from tumorboard.pipeline.stages.cache import Cached, CachedTask
from tumorboard.planning.configs import is_one_sided, train_configs, weights_key
from tumorboard.planning.plan import MemberPlan
from tumorboard.training.config import TrainConfig
from tumorboard.training.heads import choose_head_cases
from tumorboard.training.validation import Validation
from tumorboard.training.work_item import WorkItem


@dataclass(frozen=True)
class Assignment:
    """The work behind one member, or one candidate of a tuned member."""

    task: CachedTask
    member: MemberPlan
    validations: dict[Path, Validation]
    """One for each fold, by the folder that its predictions go to."""
    items: Sequence[WorkItem]
    """One for each fold. A member that shares another's weights has that one's."""

    @property
    def config(self) -> TrainConfig:
        """The first fold's."""
        return next(iter(self.validations.values())).config


def head_cases(run: Run, task: CachedTask) -> tuple[int, ...]:
    if not task.plan.heads:
        return ()
    return choose_head_cases(task.cache, task.plan.held_out, run.job.head_cases, run.job.seed)


def assign(run: Run, cached: Cached, prefix: str = "") -> list[Assignment]:
    """`prefix` sets the items' names apart from those of another plan."""
    unassigned = list(_validations(run, cached, prefix))
    items: dict[str, list[WorkItem]] = {}
    for task, member, validations in (one for one in unassigned if not one[1].spec.shares):
        cases = [(one.case.name, one.digest, one.case.label) for one in task.plan.cases]
        data = key_of(cases, task.plan.preprocessing)
        sharing = [theirs for _, one, theirs in unassigned if one.spec.shares == member.name]
        items[member.label] = [
            WorkItem(
                weights_key(member, fold[0][1].config, data, run.budget.seconds),
                member.built.network,
                fold[0][1].config,
                dict(fold),
                run.workspace,
                run.job.checkpoint_every,
                member.spec.workers,
                tuned=bool(member.settings),
            )
            for fold in zip(*(one.items() for one in (validations, *sharing)), strict=True)
        ]
    return [
        Assignment(task, member, validations, items[member.spec.shares or member.label])
        for task, member, validations in unassigned
    ]


def items_of(assignments: Sequence[Assignment]) -> list[WorkItem]:
    return [item for one in assignments if not one.member.spec.shares for item in one.items]


def _validations(
    run: Run, cached: Cached, prefix: str
) -> Iterator[tuple[CachedTask, MemberPlan, dict[Path, Validation]]]:
    one_sided = {
        one.plan.task.name
        for one in cached.tasks
        if is_one_sided(one.plan.task, one.cache.subset(one.plan.training))
    }
    for task in cached.tasks:
        plan, flip = task.plan, cached.plan.job.augment.flip
        if flip is None:
            learned = {plan.task.name, *([plan.auxiliary.name] if plan.auxiliary else [])}
            flip = not learned & one_sided
        feeding, extra = {name for one in plan.heads for name in one.inputs}, head_cases(run, task)
        for member in plan.members:
            spec = member.spec.model_copy(update={"mirror": member.spec.mirror and flip})
            member = replace(member, spec=spec)
            validations = {
                run.scratch / "predictions" / key_of(prefix, config.name): Validation(
                    spec,
                    member.built.network,
                    plan.io,
                    replace(config, name=prefix + config.name),
                    extra if member.name in feeding else (),
                )
                for config in train_configs(cached.plan, plan, member, task.cache, flip)
            }
            yield task, member, validations
