"""U-Net 3+ (Huang et al. 2020): each decoder level sees every scale."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from tumorboard.members.published.blocks import convolve, enlarge


class UNet3Plus(nn.Module):
    def __init__(self, encoder: Any, outputs: int, width: int = 8) -> None:
        """`width` is the channels that each scale brings to a level; the paper has 64."""
        super().__init__()
        self.encoder = encoder
        scales = [(2**n, size) for n, size in enumerate(encoder.out_channels) if n and size]
        self.strides, sizes = [stride for stride, _ in scales], [size for _, size in scales]
        joined = width * len(scales)
        self.bridges, self.fusers = nn.ModuleList(), nn.ModuleList()
        for level in reversed(range(len(scales) - 1)):
            self.bridges.append(nn.ModuleList(convolve(size, width) for size in sizes))
            self.fusers.append(convolve(joined, joined))
            sizes[level] = joined
        self.head = nn.Conv2d(joined, outputs, 3, padding=1)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        # Decoded levels replace encoded ones from the coarse end, so each level sees the
        # encoder at its own and finer scales, and the decoder at coarser ones.
        maps = [features for features in self.encoder(batch)[1:] if features.shape[1]]
        levels = reversed(range(len(maps) - 1))
        for level, bridges, fuser in zip(levels, self.bridges, self.fusers, strict=True):
            parts, here = [], self.strides[level]
            for features, stride, bridge in zip(
                maps, self.strides, bridges.children(), strict=True
            ):
                if stride < here:
                    features = functional.max_pool2d(features, here // stride)
                # Convolved before it is enlarged, which is many times cheaper than after.
                part = bridge(features)
                parts.append(enlarge(part, stride // here) if stride > here else part)
            maps[level] = fuser(torch.cat(parts, 1))
        return enlarge(self.head(maps[0]), self.strides[0])
