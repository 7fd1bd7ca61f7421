"""Wrappers that fit a network to the shape of the data. They are exported along with it."""

from contextlib import ExitStack

import numpy as np
import torch
from torch import nn
from torch.nn import functional


def _interpolate(batch: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    return functional.interpolate(batch, shape, mode="bilinear" if len(shape) == 2 else "trilinear")


class Resized(nn.Module):
    """Runs a network at its own resolution."""

    def __init__(self, network: nn.Module, shape: tuple[int, ...], dense: bool) -> None:
        super().__init__()
        self.network, self.shape, self.dense = network, shape, dense

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        logits = self.network(_interpolate(batch, self.shape))
        return _interpolate(logits, tuple(map(int, batch.shape[2:]))) if self.dense else logits


class Padded(nn.Module):
    """Pads the input until each side divides by `multiple`."""

    def __init__(
        self, network: nn.Module, shape: tuple[int, ...], multiple: int, dense: bool
    ) -> None:
        super().__init__()
        self.network, self.shape, self.dense = network, shape, dense
        self.padding = [amount for side in reversed(shape) for amount in (0, -side % multiple)]

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        logits = self.network(functional.pad(batch, self.padding))
        return logits[(..., *map(slice, self.shape))] if self.dense else logits


class SliceWise(nn.Module):
    """Runs a 2D network on each slice of a volume, with its neighbours as further channels."""

    def __init__(
        self, network: nn.Module, axis: int, depth: int, context: int, dense: bool
    ) -> None:
        super().__init__()
        self.network, self.axis, self.depth, self.dense = network, axis + 2, depth, dense
        # A class needs each slice seen once; a mask needs each slice in the middle.
        centres = torch.arange(depth) if dense else torch.arange(context, depth, 2 * context + 1)
        neighbours = centres[:, None] + torch.arange(-context, context + 1)
        self.count = len(centres)
        self.neighbours = nn.Buffer(neighbours.clamp(0, depth - 1).flatten(), persistent=False)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        slices = batch.movedim(self.axis, 1).index_select(1, self.neighbours)
        stacked = slices.unflatten(1, (self.count, -1)).flatten(2, 3).flatten(0, 1)
        logits = self.network(stacked.contiguous(memory_format=torch.channels_last))
        logits = logits.reshape(-1, self.count, *map(int, logits.shape[1:]))
        # A soft maximum, because a finding may show on only a few slices.
        return logits.movedim(1, self.axis) if self.dense else logits.logsumexp(1)


class Mirrored(nn.Module):
    """Averages the logits for an image and for its mirror image along one spatial axis."""

    def __init__(self, network: nn.Module, axis: int, dense: bool) -> None:
        super().__init__()
        self.network, self.axis, self.dense = network, axis + 2, dense

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        other = self.network(batch.flip(self.axis))
        return (self.network(batch) + (other.flip(self.axis) if self.dense else other)) / 2


class Averaged(nn.Module):
    """One member made of the networks of its folds."""

    def __init__(self, networks: list[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return torch.stack([network(batch) for network in self.networks]).mean(0)


class Centred(nn.Module):
    """Moves tissue from one to zero, for pretrained networks with no batch norm to do it."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return self.network(batch - 1)


class WithFeatures(nn.Module):
    """Once trained, follows a classifier's logits with the features that its last layer saw."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        if self.training:
            return self.network(batch)
        seen: list[torch.Tensor] = []
        with ExitStack() as hooks:
            for layer in self.network.modules():
                if isinstance(layer, nn.Linear | nn.Conv2d | nn.Conv3d):
                    hooks.enter_context(
                        layer.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
                    )
            logits = self.network(batch)
        features = seen[-1].flatten(2).mean(2) if seen[-1].ndim > 2 else seen[-1]
        # A network that goes slice by slice has a row for each slice.
        features = features.reshape(logits.shape[0], -1, int(features.shape[1])).mean(1)
        return torch.cat([logits, features], 1)


class Standardised(nn.Module):
    """Picks and scales the features that a head was fitted on."""

    def __init__(
        self, network: nn.Module, columns: np.ndarray, centre: np.ndarray, scale: np.ndarray
    ) -> None:
        super().__init__()
        self.network = network
        self.columns, self.centre, self.scale = (
            nn.Buffer(torch.tensor(array)) for array in (columns, centre, scale)
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        scaled = (features[:, self.columns] - self.centre) / self.scale
        return self.network(scaled[:, None, :, None])
