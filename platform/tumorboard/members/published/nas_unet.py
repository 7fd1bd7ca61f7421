"""NAS-UNet (Weng et al. 2019): a U-Net whose cells are built from a genotype.

A cell has two inputs, states 0 and 1. Each pair of (operation, state) edges is summed into a new
state, and the new states are concatenated. A `down_` or pooling edge halves the resolution and an
`up_` edge doubles it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from timm.layers import SqueezeExcite
from torch import nn

from tumorboard.errors import TumorboardError, did_you_mean
from tumorboard.members.published.blocks import convolve, enlarge

Edges = Sequence[tuple[str, int]]
# The cells that the authors' repository (tianbaochou/NasUnet) names as its default, V2.
GENOTYPE: Mapping[str, Edges] = {
    "down": [
        *(("down_conv", 1), ("down_dep_conv", 0)),
        *(("down_cweight", 1), ("down_dil_conv", 0)),
        *(("down_dil_conv", 1), ("down_conv", 0)),
    ],
    "up": [
        *(("identity", 0), ("up_cweight", 1)),
        *(("identity", 2), ("up_cweight", 1)),
        *(("cweight", 3), ("up_conv", 1)),
    ],
}
_KINDS = ("conv", "dil_conv", "dep_conv", "cweight")
_OPERATIONS = (
    *("identity", "max_pool", "avg_pool"),
    *(prefix + kind for prefix in ("", "down_", "up_") for kind in _KINDS),
)


def _operation(name: str, width: int) -> nn.Module:
    if name not in _OPERATIONS:
        raise TumorboardError(
            f"NAS-UNet has no operation '{name}'. {did_you_mean(name, _OPERATIONS)}"
        )
    if name == "identity":
        return nn.Identity()
    if name.endswith("_pool"):
        return nn.MaxPool2d(2) if name == "max_pool" else nn.AvgPool2d(2)
    if name == "cweight":
        return SqueezeExcite(width)
    dilation = 2 if "dil_" in name else 1
    shape: dict[str, Any] = {
        "kernel_size": 3,
        "stride": 2 if name.startswith(("down_", "up_")) else 1,
        "padding": dilation,
        "dilation": dilation,
        "groups": width if "dep_" in name else 1,
        "bias": False,
    }
    layer: nn.Module
    if name.startswith("up_"):
        layer = nn.ConvTranspose2d(width, width, output_padding=1, **shape)
    else:
        layer = nn.Conv2d(width, width, **shape)
    return nn.Sequential(
        *([SqueezeExcite(width)] if name.endswith("cweight") else []),
        layer,
        *([nn.Conv2d(width, width, 1, bias=False)] if "dep_" in name else []),
        nn.BatchNorm2d(width),
        nn.ReLU(inplace=True),
    )


class Cell(nn.Module):
    def __init__(
        self, edges: Edges, inputs: tuple[int, int], width: int, first_stride: int
    ) -> None:
        super().__init__()
        self.first, self.second = (
            convolve(inputs[0], width, 1, first_stride),
            convolve(inputs[1], width, 1),
        )
        self.sources = [state for _, state in edges]
        self.operations = nn.ModuleList(_operation(name, width) for name, _ in edges)
        self.channels = width * len(edges) // 2

    def forward(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        states = [self.first(first), self.second(second)]
        for edge in range(0, len(self.sources), 2):
            left, right = (self.operations[n](states[self.sources[n]]) for n in (edge, edge + 1))
            states.append(left + right)
        return torch.cat(states[2:], 1)


class NasUNet(nn.Module):
    def __init__(
        self,
        channels: int,
        outputs: int,
        width: int = 8,
        depth: int = 3,
        genotype: Mapping[str, Edges] = GENOTYPE,
    ) -> None:
        super().__init__()
        sizes = [2 * width, 3 * width]
        self.stems = nn.ModuleList(
            [convolve(channels, sizes[0], 3, 2), convolve(sizes[0], sizes[1], 3, 2)]
        )
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for level in range(depth):
            cell = Cell(genotype["down"], (sizes[-2], sizes[-1]), width * 2 ** (level + 1), 2)
            self.down.append(cell)
            sizes.append(cell.channels)
        below = sizes.pop()
        for level, skip in reversed(list(enumerate(sizes))):
            cell = Cell(genotype["up"], (skip, below), width * 2 ** max(0, level - 1), 1)
            self.up.append(cell)
            below = cell.channels
        self.head = nn.Conv2d(below, outputs, 3, padding=1)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        maps = [self.stems[0](batch)]
        maps.append(self.stems[1](maps[0]))
        for cell in self.down:
            maps.append(cell(maps[-2], maps[-1]))
        features = maps.pop()
        for cell in self.up:
            features = cell(maps.pop(), features)
        return enlarge(self.head(features), 2)
