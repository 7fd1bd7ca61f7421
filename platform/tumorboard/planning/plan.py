"""What a run will train. It is all decided before any scan is cached."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tumorboard.datasets.audit import Audit
from tumorboard.datasets.audited import AuditedCase
from tumorboard.datasets.folds import deal_folds
from tumorboard.datasets.splits import Split
from tumorboard.ensemble.rules import EnsembleSpec
from tumorboard.errors import TumorboardError
from tumorboard.job import Job
from tumorboard.members.adapters import WithFeatures
from tumorboard.members.build import build_member
from tumorboard.members.hub import is_at_hand
from tumorboard.members.registry import Built, find_family
from tumorboard.members.spec import IOSpec, MemberSpec
from tumorboard.planning.fine_tuning import BaseBundle
from tumorboard.planning.hardware import Hardware, Speed
from tumorboard.planning.members import candidates, choose_tasks, ensembles_of, name_members
from tumorboard.planning.planner import FOR_PICTURES, FOR_STUDIES, Planner
from tumorboard.planning.preprocessing import choose_preprocessing
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.preprocess.texture import TEXTURE
from tumorboard.tasks import TASKS, Task
from tumorboard.training.config import io_for


@dataclass(frozen=True)
class MemberPlan:
    """A member and its untrained network. A tuned member has one of these for each candidate."""

    spec: MemberSpec
    built: Built
    label: str
    """Its name, with a candidate's number."""
    seed: int
    auxiliary: Task | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The tuned values that this candidate has."""

    @property
    def name(self) -> str:
        return str(self.spec.name)


@dataclass(frozen=True)
class TaskPlan:
    task: Task
    auxiliary: Task | None
    """Another task that some of the members learn as well."""
    preprocessing: Preprocessing
    members: Sequence[MemberPlan]
    heads: Sequence[MemberSpec]
    ensembles: Sequence[EnsembleSpec]
    search_loss: str
    cases: Sequence[AuditedCase]
    """The training and validation cases."""
    folds: Sequence[tuple[int, ...]]
    """The places in `cases` that each fold holds out. A plain split is one fold."""

    @property
    def patients(self) -> np.ndarray:
        return np.array([audited.group for audited in self.cases])

    @property
    def held_out(self) -> list[int]:
        return [case for fold in self.folds for case in fold]

    @property
    def training(self) -> list[int]:
        """The cases that some fold trains on."""
        return sorted(set(range(len(self.cases))) - set.intersection(*map(set, self.folds)))

    @property
    def lesion_spacing(self) -> tuple[float, ...] | None:
        """Where masks are volumes at a known spacing, and so are cleaned and scored by lesion."""
        return self.preprocessing.spacing if self.task.sliding_window else None

    @property
    def described_by_answer(self) -> bool:
        """`select` must find similar cases before any member has run."""
        selects = any(spec.rule == "select" for spec in self.ensembles)
        return self.task.described_by_answer and bool(self.held_out) and not selects

    @property
    def io(self) -> IOSpec:
        return io_for(self.task, self.preprocessing)


@dataclass(frozen=True)
class Plan:
    job: Job
    """With its members, `folds`, `last_fit` and the time limit settled."""
    audit: Audit
    split: Split
    hardware: Hardware
    speed: Speed
    tasks: Sequence[TaskPlan]


def make_plan(
    job: Job,
    audit: Audit,
    split: Split,
    hardware: Hardware,
    speed: Speed,
    seconds: float,
    base: BaseBundle | None = None,
) -> Plan:
    tasks = choose_tasks(job, audit, [audited.case for audited in split.train])
    cases = split.train + split.validation
    planner = Planner(tasks, cases, audit.dimensions, hardware, speed, seconds)
    job = _settled(job, planner, audit)
    # Dealt over all cases, so that every task holds out the same patients.
    groups = [{audited.group for audited in split.validation}]
    if job.folds and job.folds > 1:
        groups = deal_folds(cases, job.folds, job.seed)

    def preprocessing_for(task: Task) -> Preprocessing:
        specs = [spec for spec in job.members if spec.task == task.name]
        names = {spec.name for spec in specs}
        if sharer := next((spec for spec in job.members if spec.shares in names), None):
            # One network serves both tasks, so both must see the same picture.
            return preprocessing_for(next(one for one in tasks if one.name == sharer.task))
        if base and (inherited := base.preprocessing(task.name)):
            optional = audit.channels.optional and len(inherited.channels.names) > 1
            channels = inherited.channels.model_copy(update={"optional": optional})
            return inherited.model_copy(update={"channels": channels})
        options, sizes = job.preprocess, [spec.size for spec in specs if not spec.is_head]
        if not options.size and audit.dimensions == 2 and sizes and all(sizes):
            options = options.model_copy(update={"size": max(filter(None, sizes))})
        training = [one for one in split.train if task.has_truth(one.case)]
        patched = all(spec.patch for spec in specs)
        return choose_preprocessing(audit, task, training, options, planner, patched)

    plans = [
        _plan_task(job, audit, task, preprocessing_for(task), cases, groups, base) for task in tasks
    ]
    learning_both = {one.name for plan in plans for one in plan.members if one.auxiliary}
    for spec in job.members:
        if spec.shares and spec.shares not in learning_both:
            raise TumorboardError(
                f"Member '{spec.name}' shares the weights of '{spec.shares}', which learns "
                "masks only if it is trained too, on pictures that all have one. Remove `shares`."
            )
    return Plan(job, audit, split, hardware, speed, plans)


def _settled(job: Job, planner: Planner, audit: Audit) -> Job:
    """A job that lists its members gets what it says, and no more."""
    automatic = not job.members
    folds = job.folds or (planner.folds() if automatic and not job.last_fit else 1)
    listed = job.members or planner.members(folds, is_at_hand)
    by_task = name_members(listed, [task.name for task in planner.tasks])
    update: dict[str, object] = {
        "folds": folds,
        "last_fit": automatic and folds == 1 if job.last_fit is None else job.last_fit,
        "members": tuple(spec for specs in by_task.values() for spec in specs),
    }
    if automatic and (planner.dimensions == 2 or audit.channels.optional):
        chosen = FOR_PICTURES if planner.dimensions == 2 else FOR_STUDIES
        update["augment"] = chosen.model_copy(update=job.augment.model_dump(exclude_unset=True))
    return job.model_copy(update=update)


def _plan_task(
    job: Job,
    audit: Audit,
    task: Task,
    preprocessing: Preprocessing,
    cases: Sequence[AuditedCase],
    groups: Sequence[set[int]],
    base: BaseBundle | None,
) -> TaskPlan:
    specs = [spec for spec in job.members if spec.task == task.name]
    cases = [one for one in cases if task.has_truth(one.case)]
    folds = [tuple(n for n, one in enumerate(cases) if one.group in fold) for fold in groups]
    if not folds[0] and any(spec.tune for spec in specs):
        raise TumorboardError("Tuning needs validation cases, and the split has none.")
    feeding = {name for spec in specs for name in spec.inputs}
    if TEXTURE in feeding:
        if audit.dimensions != 2:
            raise TumorboardError("Texture features are for 2D pictures, and these are volumes.")
        preprocessing = preprocessing.model_copy(update={"texture": job.preprocess.texture})
    auxiliary = _auxiliary(task, audit, cases) if any(map(learns_auxiliary, specs)) else None

    members = []
    for spec in (spec for spec in specs if not spec.is_head):
        # By name and not by place, so that a new member changes no other.
        seed = zlib.crc32(f"{job.seed} {spec.name}".encode()) // 2
        for number, (settings, candidate) in enumerate(candidates(spec), 1):
            own = auxiliary if learns_auxiliary(candidate) else None
            built = build_member(candidate, io_for(task, preprocessing, own), seed)
            if spec.name in feeding:
                built = replace(built, network=WithFeatures(built.network))
            if base:
                base.load_into(built.network, str(spec.name))
            label = f"{spec.name}~{number}" if settings else str(spec.name)
            members.append(MemberPlan(candidate, built, label, seed, own, settings))
    loss = job.search.loss if job.search.loss in task.search_losses else task.search_losses[0]
    heads, ensembles = [spec for spec in specs if spec.is_head], ensembles_of(job, specs)
    return TaskPlan(
        task, auxiliary, preprocessing, members, heads, ensembles, str(loss), cases, folds
    )


def _auxiliary(task: Task, audit: Audit, cases: Sequence[AuditedCase]) -> Task | None:
    if not task.auxiliary or audit.dimensions != 2:
        return None
    plain = [audited.case for audited in cases]
    other = TASKS[task.auxiliary].learnable(audit, plain)
    return other if other and all(map(other.has_truth, plain)) else None


def learns_auxiliary(spec: MemberSpec) -> bool:
    family, name = find_family(spec)
    return family.learns_auxiliary(name)
