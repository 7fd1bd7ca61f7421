"""The fuzzy layer of EFDL, with volumetric fuzzy pooling, for feature maps in 2D and 3D."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from torch.nn import functional


class FuzzyLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(()))
        self.beta = nn.Parameter(torch.zeros(()))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        membership = torch.sigmoid(self.alpha * (features - self.beta))
        pooled = _around(membership * features) / (_around(membership) + 1e-6)
        return membership * pooled


def _around(values: torch.Tensor) -> torch.Tensor:
    """The mean over three voxels a side. The zeros past the edge cancel in the ratio of two."""
    if values.ndim == 4:
        return functional.avg_pool2d(values, 3, 1, 1)
    # Padded first, because avg_pool3d refuses a map that is smaller than its kernel.
    return functional.avg_pool3d(functional.pad(values, [1] * 6), 3, 1)


class Fuzzy(nn.Module):
    """Passes each feature map that a network's encoder stages give through a fuzzy layer."""

    def __init__(
        self, network: nn.Module, stages: Sequence[nn.Module], example: torch.Tensor
    ) -> None:
        super().__init__()
        self.network, self.stages, self.layers = network, tuple(stages), nn.ModuleList()
        with torch.no_grad():
            self.eval()._run(example, lambda: self.layers.append(FuzzyLayer())[-1])

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return self._run(batch, iter(self.layers).__next__)

    def _run(self, batch: torch.Tensor, next_layer: Callable[[], nn.Module]) -> torch.Tensor:
        def soften(_: nn.Module, __: object, output: Any) -> Any:
            if isinstance(output, torch.Tensor):
                return next_layer()(output)
            # An smp encoder lists its input first, and an empty map for a scale that it lacks.
            return [output[0], *(next_layer()(one) if one.numel() else one for one in output[1:])]

        with ExitStack() as hooks:
            for stage in self.stages:
                hooks.enter_context(stage.register_forward_hook(soften))
            return self.network(batch)
