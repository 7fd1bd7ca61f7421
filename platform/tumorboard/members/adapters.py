"""Wrappers that fit a network to the shape of the data. They are exported along with it."""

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
