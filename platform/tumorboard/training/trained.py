"""A member after training."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import nn

from tumorboard.bundles.manifest import SweepResult
from tumorboard.datasets.cache import Cache
from tumorboard.members.registry import Built
from tumorboard.members.spec import MemberSpec
from tumorboard.training.config import Outcome, TrainConfig


@dataclass(frozen=True)
class TrainedMember:
    spec: MemberSpec
    built: Built
    """With the network as it is served: its folds averaged, and mirrored if it is to be."""
    out_of_fold_network: nn.Module
    """The first fold's, from before it saw any of that fold's held-out cases."""
    config: TrainConfig
    """The first fold's."""
    outcomes: Sequence[Outcome]
    """One for each fold."""
    predictions: Cache
    """For the task's held-out cases in order, and then any training cases that heads need."""
    examples: np.ndarray
    """Two real inputs, for checking the export."""
    sweep: tuple[SweepResult, ...] = ()

    @property
    def name(self) -> str:
        return str(self.spec.name)

    @property
    def operations(self) -> float:
        """Floating-point operations for one window, as it is served."""
        return self.built.operations * len(self.outcomes) * (1 + self.spec.mirror)
