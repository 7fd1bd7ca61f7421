"""A 2D U-Net on a timm encoder that segments a volume along each axis: `triplanar/resnet18`.

It learns from single slices of many scans at once, so pretrained weights apply and a step is cheap.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import timm
import torch
from torch import nn
from torch.nn import functional

from tumorboard.errors import TumorboardError
from tumorboard.members.hub import check_timm_name, downloading, timm_weights
from tumorboard.members.locator import PRIOR_LOGIT, block
from tumorboard.members.registry import Built, Family
from tumorboard.members.spec import IOSpec, MemberSpec

_WIDTHS = (32, 32, 64, 96)
_AT_ONCE = 12
_COARSEST_STRIDE = 2 ** len(_WIDTHS)


class SliceUNet(nn.Module):
    """The decoder stops at half the resolution, where each cell answers for its four pixels."""

    def __init__(self, encoder: nn.Module, channels: Sequence[int], io: IOSpec) -> None:
        super().__init__()
        self.encoder, self.detail = encoder, nn.Conv2d(io.channels, _WIDTHS[0], 4, 2, 1)
        self.lateral = nn.ModuleList(
            nn.Conv2d(*ends, 1) for ends in zip(channels, _WIDTHS, strict=True)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(wide, thin, 1) for thin, wide in pairwise(_WIDTHS))
        self.mix = nn.ModuleList(block(width, width) for width in _WIDTHS)
        self.mask = nn.Conv2d(_WIDTHS[0], 4 * io.outputs, 3, padding=1)
        self.mask.get_parameter("bias").data.fill_(PRIOR_LOGIT)

    def forward(self, slices: torch.Tensor) -> torch.Tensor:
        rows, columns = map(int, slices.shape[2:])
        padding = (0, -columns % _COARSEST_STRIDE, 0, -rows % _COARSEST_STRIDE)
        slices = 2 * (functional.pad(slices, padding) - 1)  # tissue is at one
        levels = [part(one) for part, one in zip(self.lateral, self.encoder(slices), strict=True)]
        levels[0] = levels[0] + self.detail(slices)
        joined = self.mix[-1](levels.pop())
        for level in reversed(range(len(levels))):
            coarse = functional.interpolate(self.narrow[level](joined), scale_factor=2)
            joined = self.mix[level](levels[level] + coarse)
        return functional.pixel_shuffle(self.mask(joined), 2)[..., :rows, :columns]


class Triplanar(nn.Module):
    def __init__(self, network: nn.Module, axes: Sequence[int]) -> None:
        super().__init__()
        self.network, self.axes = network, axes

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        """For volumes, the mean of the logits along each axis."""
        if batch.ndim == 4:
            return self.network(batch)
        views = [self._along(batch, axis + 2) for axis in self.axes]
        return sum(views[1:], views[0]) / len(views)

    def _along(self, batch: torch.Tensor, axis: int) -> torch.Tensor:
        slices = batch.movedim(axis, 1).transpose(3, 4)
        stack = slices.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        # A few at a time need a tenth of the memory. A trace would hold the network once for each.
        whole = self.training or stack.is_cuda or torch.jit.is_tracing()
        parts = [self.network(part) for part in ([stack] if whole else stack.split(_AT_ONCE))]
        logits = parts[0] if whole else torch.cat(parts)
        logits = logits.reshape(-1, int(slices.shape[1]), *map(int, logits.shape[1:]))
        return logits.transpose(3, 4).movedim(1, axis)


class Triplanars(Family):
    def check(self, name: str, spec: MemberSpec) -> None:
        check_timm_name(name, "triplanar/")
        if spec.size:
            raise TumorboardError(f"Model '{spec.model}' takes no `size`. Remove that key.")

    def is_dense(self, name: str) -> bool:
        return True

    def build(self, name: str, spec: MemberSpec, io: IOSpec) -> Built:
        weights, licence = timm_weights(name) if spec.pretrained is not False else (None, None)
        levels: dict[str, Any] = {"features_only": True, "out_indices": range(len(_WIDTHS))}
        with downloading(weights) if weights else nullcontext():
            encoder: Any = timm.create_model(
                name, bool(weights), in_chans=io.channels, **levels, **spec.options
            )
        encoder.rate_share = 1 / 2
        network = SliceUNet(encoder, encoder.feature_info.channels(), io)
        return Built(
            Triplanar(network, io.slice_axes),
            weights=weights,
            licence=licence,
            learning_rate=4e-3,
            learns_from_slices=True,
        )


family = Triplanars()
