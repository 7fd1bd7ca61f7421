"""A segmenter with self-attention over an encoder's coarsest map, and sinusoidal positions."""

from typing import Any

import torch
from timm.models.vision_transformer import Block
from torch import nn

from tumorboard.members.published.blocks import convolve, enlarge


def sinusoidal_positions(count: int, width: int) -> torch.Tensor:
    """(count, width): sines in the even columns and cosines in the odd ones."""
    angles = torch.arange(count)[:, None] / 10000 ** (torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


class TransformerSegmenter(nn.Module):
    def __init__(
        self, encoder: Any, outputs: int, width: int = 96, layers: int = 2, heads: int = 4
    ) -> None:
        super().__init__()
        self.encoder = encoder
        *skips, coarsest = encoder.out_channels[1:]
        self.embed = nn.Conv2d(coarsest, width, 1)
        self.attend = nn.Sequential(
            *(Block(width, heads) for _ in range(layers)), nn.LayerNorm(width)
        )
        self.decode = nn.ModuleList()
        for skip in reversed(skips):
            self.decode.append(convolve(width + skip, width := max(16, width // 2)))
        self.head = nn.Conv2d(width, outputs, 3, padding=1)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        *skips, coarsest = self.encoder(batch)[1:]
        embedded = self.embed(coarsest)
        width, rows, columns = map(int, embedded.shape[1:])
        positions = sinusoidal_positions(rows * columns, width).to(embedded.device)
        tokens = self.attend(embedded.flatten(2).transpose(1, 2) + positions)
        features = tokens.transpose(1, 2).reshape(-1, width, rows, columns)
        for skip, decode in zip(reversed(skips), self.decode, strict=True):
            features = decode(torch.cat([enlarge(features, 2), skip], 1))
        return enlarge(self.head(features), 2)
