"""Scoring one case with a draft bundle, on whichever node it is sent to."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tumorboard.bundles.bundle import Bundle
from tumorboard.datasets.audit import Audit
from tumorboard.datasets.case import Case
from tumorboard.inference.members import Member
from tumorboard.inference.outcomes import SelfAssessment, count_absences
from tumorboard.inference.prediction import Prediction
from tumorboard.inference.predictor import Predictor
from tumorboard.inference.runtimes import TorchRuntime
from tumorboard.inference.scoring import CaseCounts, count_case
from tumorboard.pipeline.devices import reserved_device
from tumorboard.pipeline.transfer import Transfer
from tumorboard.workers import Locate

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Tester:
    draft: Bundle
    audit: Audit
    transfer: Transfer
    cores: int | None
    gpu_networks: Mapping[str, "nn.Module"]
    """Run in place of the exported ones, where the worker has a GPU."""
    keep: Callable[[Prediction], Any] | None
    """What to bring back of each answer, besides its counts."""

    def __call__(self, case: Case, locate: Locate) -> tuple[CaseCounts, SelfAssessment, Any]:
        counts, ran = count_case(self.predictor, self.audit, case.located(locate))
        answer = self.predictor.fusion(ran)
        return counts, SelfAssessment.of(answer), self.keep(answer) if self.keep else None

    def absences(self, case: Case, locate: Locate) -> CaseCounts:
        return count_absences(self.predictor, self.audit, case.located(locate))

    @cached_property
    def predictor(self) -> Predictor:
        folder = self._held.enter_context(self.transfer.mirrored(self.draft.folder, "bundles"))
        predictor = Predictor(Bundle(folder, draft=self.draft.manifest), cores=self.cores)
        for panel in predictor.panels:
            for name in self.gpu_networks.keys() & {member.name for member in panel.members}:
                runtime = TorchRuntime(self.gpu_networks[name], str(reserved_device()))
                member = Member(panel.task, panel.preprocessing.window, runtime)
                predictor.members.replace({name: member})
        return predictor

    @cached_property
    def _held(self) -> ExitStack:
        return ExitStack()
