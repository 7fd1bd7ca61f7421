"""One task of a run: its cases, its members, and how they are to be weighed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tumorboard.bundles.manifest import SweepResult
from tumorboard.datasets.audited import AuditedCase
from tumorboard.datasets.cache import Cache
from tumorboard.ensemble.rules import EnsembleSpec
from tumorboard.members.registry import Built
from tumorboard.members.spec import MemberSpec
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.tasks import Task
from tumorboard.training.lesson import Lesson, Outcome


@dataclass(frozen=True)
class Pupil:
    """A member on its way through training. A tuned member starts as one for each candidate."""

    spec: MemberSpec
    built: Built
    lessons: tuple[Lesson, ...]
    """One for each fold."""
    keys: tuple[str, ...] = ()
    """Where each fold's weights are kept in the workspace."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The tuned values that this candidate has."""
    swept_from: MemberSpec | None = None
    outcomes: tuple[Outcome, ...] = ()
    gap: float = 0.0
    sweep: tuple[SweepResult, ...] = ()

    @property
    def name(self) -> str:
        return str(self.spec.name)


@dataclass(frozen=True)
class Course:
    task: Task
    preprocessing: Preprocessing
    pupils: list[Pupil]
    heads: list[MemberSpec]
    head_cases: int
    ensembles: list[EnsembleSpec]
    search_loss: str
    seed: int
    cases: list[AuditedCase]
    """The training and validation cases, in the cache's order."""
    cache: Cache
    folds: list[tuple[int, ...]]
    """The cases that each fold holds out. A plain split is one fold."""
    test: list[AuditedCase]

    @property
    def patients(self) -> np.ndarray:
        return np.array([audited.group for audited in self.cases])

    @property
    def held_out(self) -> list[int]:
        return [case for fold in self.folds for case in fold]
