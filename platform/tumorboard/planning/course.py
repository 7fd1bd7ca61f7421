"""One task of a run: its cases, its members, and how they are to be weighed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from tumorboard.bundles.manifest import ONNX_FILE, WEIGHTS_FILE, SweepResult, member_folder
from tumorboard.datasets.audited import AuditedCase
from tumorboard.datasets.cache import Cache
from tumorboard.ensemble.rules import EnsembleSpec
from tumorboard.inference.members import Member
from tumorboard.inference.predictor import share_cores
from tumorboard.inference.runtimes import OnnxRuntime, Runtime, TorchRuntime
from tumorboard.members.registry import Built
from tumorboard.members.spec import MemberSpec
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.tasks import Task
from tumorboard.training.assessment import Assessor
from tumorboard.training.lesson import Lesson, Outcome


@dataclass(frozen=True)
class Pupil:
    """A member on its way through training. A tuned member starts as one for each candidate."""

    spec: MemberSpec
    built: Built
    lesson: Lesson
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The tuned values that this candidate has."""
    outcome: Outcome | None = None
    gap: float = 0.0
    sweep: tuple[SweepResult, ...] = ()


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
    cache: Cache
    training_patients: np.ndarray
    validation: list[AuditedCase]
    validation_cache: Cache
    test: list[AuditedCase]

    @property
    def patients(self) -> list[int]:
        """Of the validation cases."""
        return [audited.group for audited in self.validation]

    def assessor(self, pupils: Sequence[Pupil], bundle_folder: Path) -> Assessor:
        """These members as exported, with the networks on this machine's GPU if it has one."""
        members = {}
        for pupil in pupils:
            folder = bundle_folder / member_folder(pupil.lesson.name)
            runtime: Runtime
            if torch.cuda.is_available() and not pupil.spec.is_head:
                pupil.built.network.load_state_dict(load_file(folder / WEIGHTS_FILE))
                runtime = TorchRuntime(pupil.built.network, "cuda")
            else:
                threads = share_cores(self.preprocessing.dimensions)[1]
                runtime = OnnxRuntime(folder / ONNX_FILE, threads)
            window, inputs = self.preprocessing.window, pupil.spec.inputs
            members[str(pupil.spec.name)] = Member(self.task, window, runtime, inputs)
        return Assessor(self.task, self.preprocessing, members)
