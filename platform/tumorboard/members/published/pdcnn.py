"""The dilated parallel deep CNN: a local and a global path, added together."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

_WIDTHS = (128, 96, 96)


class SameConv(nn.Conv2d):
    """Stride 2, padded as MATLAB's "same": the output has half the input's size, rounded up."""

    def __init__(self, inputs: int, outputs: int, kernel: int, dilation: int) -> None:
        super().__init__(inputs, outputs, kernel, stride=2, dilation=dilation)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        weight, dilation, padding = self.weight, self.dilation[0], []
        for axis in (3, 2):
            side, taps = int(batch.shape[axis]), self.kernel_size[0]
            last_start = (side - 1) // 2 * 2
            total = max(0, last_start + (taps - 1) * dilation + 1 - side)
            before, after = total // 2, total - total // 2
            # Taps that only ever meet padding are left out: the same result, for much less work.
            unused_first = max(0, before - last_start) // dilation
            unused_last = min(max(0, after - last_start) // dilation, taps - unused_first - 1)
            weight = weight.narrow(axis, unused_first, taps - unused_first - unused_last)
            padding += [before - unused_first * dilation, after - unused_last * dilation]
        return functional.conv2d(functional.pad(batch, padding), weight, self.bias, 2, 0, dilation)


class CrossChannelNorm(nn.Module):
    """Local response normalisation with MATLAB's defaults, as one product over the channels."""

    def __init__(self, channels: int, window: int = 5) -> None:
        super().__init__()
        near = (torch.arange(channels)[:, None] - torch.arange(channels)).abs() <= window // 2
        self.band = nn.Buffer((near * 1e-4 / window)[..., None, None], persistent=False)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        root = (2 + functional.conv2d(batch * batch, self.band)).rsqrt()
        return batch * root * root.sqrt()


def _path(channels: int, kernel: int, dilations: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs, dilation in zip(
        (channels, *_WIDTHS[:-1]), _WIDTHS, dilations, strict=True
    ):
        first = not layers
        layers += [SameConv(inputs, outputs, kernel, dilation), nn.ReLU()]
        layers += [CrossChannelNorm(outputs)] if first else []
        layers.append(nn.MaxPool2d(2, ceil_mode=True))
    return nn.Sequential(*layers)


class Pdcnn(nn.Module):
    def __init__(
        self,
        channels: int,
        outputs: int,
        local_dilations: Sequence[int] = (4, 2, 1),
        global_dilations: Sequence[int] = (2, 1, 1),
        dropout: float = 0.3,
    ) -> None:
        super().__init__()
        self.local_path = _path(channels, 5, local_dilations)
        self.global_path = _path(channels, 12, global_dilations)
        self.classifier = nn.Sequential(
            nn.BatchNorm1d(_WIDTHS[-1]),
            nn.ReLU(),
            nn.Linear(_WIDTHS[-1], 512),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(512, outputs),
        )

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        # At 32 pixels one position is left; the mean lets larger pictures through too.
        return self.classifier((self.local_path(batch) + self.global_path(batch)).mean((2, 3)))
