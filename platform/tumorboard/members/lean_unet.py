"""A U-Net in 2D or 3D that does little work at full resolution: `lean/unet`.

Most of a 3D U-Net's time goes to its first level. This one has a single wide convolution there,
and adds its skips rather than joining them.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn

from tumorboard.errors import TumorboardError
from tumorboard.members.registry import Built, Family, refuse_pretrained
from tumorboard.members.spec import IOSpec, MemberSpec

_WIDTHS = (16, 32, 64, 96, 128, 160)
_FEWEST_HALVINGS, _COARSEST_SIDE = 3, 5
_PRIOR_LOGIT = -3.0


def _normed(dimensions: int, inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    kernel, padding = (3, 1) if stride == 1 else (stride, 0)
    convolution = getattr(nn, f"Conv{dimensions}d")
    return nn.Sequential(
        convolution(inputs, outputs, kernel, stride, padding, bias=False),
        getattr(nn, f"BatchNorm{dimensions}d")(outputs),
    )


class _Down(nn.Module):
    def __init__(self, dimensions: int, inputs: int, width: int) -> None:
        super().__init__()
        self.halve = _normed(dimensions, inputs, width, stride=2)
        self.first, self.second = (_normed(dimensions, width, width) for _ in range(2))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        halved = self.halve(features).relu_()
        return (halved + self.second(self.first(halved).relu_())).relu_()


class LeanUNet(nn.Module):
    def __init__(self, io: IOSpec, widths: Sequence[int] = _WIDTHS) -> None:
        """`widths` are by level. Only as many levels are used as the window has room for."""
        super().__init__()
        halvings = max(_FEWEST_HALVINGS, (min(io.shape) // _COARSEST_SIDE).bit_length() - 1)
        dimensions, widths = len(io.shape), widths[: halvings + 1]
        doubling = getattr(nn, f"ConvTranspose{dimensions}d")
        self.stem = _normed(dimensions, io.channels, widths[0])
        self.down = nn.ModuleList(_Down(dimensions, *pair) for pair in pairwise(widths))
        self.up = nn.ModuleList(doubling(b, a, 2, 2, bias=False) for a, b in pairwise(widths))
        self.mix = nn.ModuleList(_normed(dimensions, width, width) for width in widths[:-1])
        self.mask = getattr(nn, f"Conv{dimensions}d")(widths[0], io.outputs, 1)
        self.mask.bias.data.fill_(_PRIOR_LOGIT)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        levels = [self.stem(images - 1).relu_()]  # tissue is at one
        for down in self.down:
            levels.append(down(levels[-1]))
        joined = levels.pop()
        for level in reversed(range(len(levels))):
            joined = self.mix[level](self.up[level](joined) + levels[level]).relu_()
        return self.mask(joined)


class Lean(Family):
    def check(self, name: str, spec: MemberSpec) -> None:
        if name != "unet":
            raise TumorboardError(f"There is no member '{spec.model}'. Did you mean 'lean/unet'?")
        refuse_pretrained(spec)

    def is_dense(self, name: str) -> bool:
        return True

    def build(self, name: str, spec: MemberSpec, io: IOSpec) -> Built:
        network = LeanUNet(io, **spec.options)
        stages = (network.stem, *network.down)
        return Built(
            network, 2 ** len(network.down), stages=stages, any_size=True, learning_rate=5e-3
        )


family = Lean()
