"""Which tasks a job trains, and with which members."""

import copy
import itertools
import math
import re
from collections.abc import Collection, Sequence
from typing import Any

from tumorboard.datasets.audit import Audit
from tumorboard.datasets.case import Case
from tumorboard.ensemble.rules import EnsembleSpec
from tumorboard.errors import TumorboardError
from tumorboard.job import Job, set_key, validated
from tumorboard.members.registry import find_family
from tumorboard.members.spec import MemberSpec
from tumorboard.tasks import TASKS, Task

MAX_CANDIDATES = 64


def choose_tasks(job: Job, audit: Audit, training: Sequence[Case]) -> list[Task]:
    """The task asked for, or else every task that has both labels and members."""
    wanted = [job.task] if job.task else list(TASKS)
    if job.members:
        wanted = [name for name in wanted if any(suits(one, name) for one in job.members)]
        if not wanted:
            raise TumorboardError(f"None of the job's members can {job.task}. Add one that can.")
    tasks = [task for name in wanted if (task := TASKS[name].learnable(audit, training))]
    if not tasks:
        needs = "; ".join(f"to {name} it needs {TASKS[name].needs}" for name in wanted)
        raise TumorboardError(f"{job.data}: the training cases teach nothing: {needs}.")
    return tasks


def name_members(specs: Sequence[MemberSpec], tasks: Sequence[str]) -> dict[str, list[MemberSpec]]:
    """By task, each with its task and a name of its own filled in, and its heads spelled out."""
    named: dict[str, list[MemberSpec]] = {}
    taken = {spec.name.casefold() for spec in specs if spec.name}
    for task in tasks:
        used = {spec.name for earlier in named.values() for spec in earlier}
        named[task] = []
        for spec in (spec for spec in specs if suits(spec, task)):
            name = spec.name if spec.name and spec.name not in used else _new_name(spec, taken)
            named[task].append(spec.model_copy(update={"name": name, "task": task, "heads": ()}))
            for kind in spec.heads:
                head = MemberSpec(model=f"head/{kind}", task=task, inputs=(name,))
                head = head.model_copy(update={"name": f"{name}.{kind}"})
                if suits(head, task):
                    named[task].append(head.model_copy(update={"name": _new_name(head, taken)}))
    return named


def candidates(spec: MemberSpec) -> list[tuple[dict[str, Any], MemberSpec]]:
    """Each combination of a member's `tune` values, with the member that it makes."""
    where = f"tuning '{spec.model}'"
    if math.prod(map(len, spec.tune.values())) > MAX_CANDIDATES:
        raise TumorboardError(f"{where}: there may be at most {MAX_CANDIDATES} combinations.")
    if fixed := spec.tune.keys() & {"name", "task", "tune", "heads", "workers", "shares"}:
        raise TumorboardError(f"{where}: `{min(fixed)}` cannot be tuned.")
    found = []
    for values in itertools.product(*spec.tune.values()):
        settings, content = dict(zip(spec.tune, values, strict=True)), spec.model_dump()
        for key, value in copy.deepcopy(settings).items():
            set_key(content, key, value)
        found.append((settings, validated(MemberSpec, content | {"tune": {}}, where)))
    return found


def ensembles_of(job: Job, members: Sequence[MemberSpec]) -> list[EnsembleSpec]:
    """Those of the job's ensembles that are made of these members, or else the default."""
    names = {member.name for member in members}
    return [spec for spec in job.ensembles if names >= set(spec.members)] or [EnsembleSpec()]


def without(ensembles: Sequence[EnsembleSpec], gone: Collection[str]) -> list[EnsembleSpec]:
    """The ensembles with these members left out, under the names that they had."""
    remaining = []
    for spec in ensembles:
        kept = [place for place, name in enumerate(spec.members) if name not in gone]
        weights = tuple(spec.weights[place] for place in kept) if spec.weights else ()
        if not spec.members or (kept and (any(weights) or not spec.weights)):
            members = tuple(spec.members[place] for place in kept)
            update = {"members": members, "weights": weights, "name": spec.title}
            remaining.append(spec.model_copy(update=update))
    return remaining or [EnsembleSpec()]


def suits(member: MemberSpec, task: str) -> bool:
    family, name = find_family(member)
    return member.task in (None, task) and family.is_dense(name) in (None, TASKS[task].dense)


def _new_name(spec: MemberSpec, taken: set[str]) -> str:
    parts = [re.split("[/:]", spec.model)[-1], (spec.encoder or "").removeprefix("tu-")]
    stem = spec.name or "-".join(part.split(".")[0] for part in parts if part).lower()
    name = stem = re.sub(r"[^\w.+-]", "", stem, flags=re.ASCII).lstrip("._+-")[:95] or "member"
    number = 1
    while name.casefold() in taken:
        number += 1
        name = f"{stem}-{number}"
    taken.add(name.casefold())
    return name
