"""Which tasks a job trains, and with which members."""

import re
from collections.abc import Sequence

from tumorboard.datasets.audit import Audit
from tumorboard.datasets.case import Case
from tumorboard.errors import TumorboardError, did_you_mean
from tumorboard.job import Job
from tumorboard.members.registry import check_member, find_family
from tumorboard.members.spec import MemberSpec
from tumorboard.planning.hardware import Hardware
from tumorboard.tasks import TASKS, Task


def check_names(job: Job) -> None:
    """Everything that can be refused without looking at the data."""
    for task in [job.task, *(member.task for member in job.members)]:
        if task is not None and task not in TASKS:
            raise TumorboardError(f"There is no task '{task}'. {did_you_mean(task, TASKS)}")
    losses = {loss for task in TASKS.values() for loss in task.search_losses}
    if job.search.loss and job.search.loss not in losses:
        nearest = did_you_mean(job.search.loss, losses)
        raise TumorboardError(f"There is no search loss '{job.search.loss}'. {nearest}")
    for member in job.members:
        check_member(member)
        if member.task and not _suits(member, member.task):
            raise TumorboardError(f"Model '{member.model}' cannot {member.task}.")
    names = [member.name.casefold() for member in job.members if member.name]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise TumorboardError(f"Two members are named '{min(repeated)}'. Rename one.")


def choose_tasks(job: Job, audit: Audit, training: Sequence[Case]) -> list[Task]:
    """The task asked for, or else every task that has both labels and members."""
    wanted = [job.task] if job.task else list(TASKS)
    if job.members:
        wanted = [name for name in wanted if any(_suits(one, name) for one in job.members)]
        if not wanted:
            raise TumorboardError(f"None of the job's members can {job.task}. Add one that can.")
    tasks = [task for name in wanted if (task := TASKS[name].learnable(audit, training))]
    if not tasks:
        needs = "; ".join(f"to {name} it needs {TASKS[name].needs}" for name in wanted)
        raise TumorboardError(f"{job.data}: the training cases teach nothing: {needs}.")
    return tasks


def choose_members(
    job: Job, tasks: Sequence[Task], dimensions: int, hardware: Hardware
) -> dict[str, list[MemberSpec]]:
    """By task, each with its task and a name of its own filled in."""
    chosen: dict[str, list[MemberSpec]] = {}
    taken = {member.name.casefold() for member in job.members if member.name}
    for task in tasks:
        specs = [member for member in job.members if _suits(member, task.name)]
        if not job.members:
            count = None if hardware.gpus else max(2, hardware.cpus // (2 * len(tasks)))
            specs = [MemberSpec(**model) for model in task.default_models(dimensions)[:count]]
        used = {spec.name for earlier in chosen.values() for spec in earlier}
        chosen[task.name] = []
        for spec in specs:
            name = spec.name if spec.name and spec.name not in used else _new_name(spec, taken)
            chosen[task.name].append(spec.model_copy(update={"name": name, "task": task.name}))
    return chosen


def _suits(member: MemberSpec, task: str) -> bool:
    family, name = find_family(member)
    return member.task in (None, task) and family.is_dense(name) in (None, TASKS[task].dense)


def _new_name(spec: MemberSpec, taken: set[str]) -> str:
    parts = [re.split("[/:]", spec.model)[-1], (spec.encoder or "").removeprefix("tu-")]
    name = stem = spec.name or "-".join(part.split(".")[0] for part in parts if part).lower()[:70]
    number = 1
    while name.casefold() in taken:
        number += 1
        name = f"{stem}-{number}"
    taken.add(name.casefold())
    return name
