"""Light decoders on timm encoders: `locator/mobilenetv2_100`.

A locator finds the lesion. As a segmenter, that is its answer. As a classifier with masks to learn
from, it pools features where it found the lesion, as well as over the whole scan.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Self

import timm
import torch
from timm.models.vision_transformer import VisionTransformer
from torch import nn
from torch.nn import functional

from tumorboard.members.adapters import Resized
from tumorboard.members.hub import check_timm_name, downloading, timm_weights
from tumorboard.members.registry import Built, Family
from tumorboard.members.spec import IOSpec, MemberSpec

# A lesion is rare, and a network that starts by saying so learns its shape sooner.
PRIOR_LOGIT = -4.0
_WIDTHS = (32, 48, 64, 96)
_CELLS_A_PATCH = 4
Create = Callable[..., Any]


def block(inputs: int, outputs: int, kernel: int = 3) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Locator(nn.Module):
    checking = False
    """Set while the loop measures a validation loss, which needs the masks too."""

    def __init__(self, io: IOSpec, pooled_width: int) -> None:
        super().__init__()
        self.io = io
        self.regions = io.outputs if io.dense else io.auxiliary_outputs
        if not io.dense:
            self.classify = nn.Linear(pooled_width, io.outputs)
            self.classify.weight.data *= 0.1

    def encode(self, images: torch.Tensor) -> Any:
        raise NotImplementedError

    def locate(self, features: Any) -> torch.Tensor:
        """Coarse logits for each region."""
        raise NotImplementedError

    def pool(self, features: Any, found: torch.Tensor | None) -> torch.Tensor:
        """`found` is a coarse map of where the lesion is, if there is one to learn."""
        raise NotImplementedError

    def forward(self, images: torch.Tensor) -> Any:
        features = self.encode(images - 1)  # tissue is at one
        masks = self.locate(features).float() if self.regions else None
        if self.io.dense and masks is not None:
            return functional.interpolate(masks, self.io.shape, mode="bilinear")
        found = None if masks is None else masks.detach().sigmoid().mean(1, keepdim=True)
        logits = self.classify(self.pool(features, found))
        return (logits, masks) if (self.training or self.checking) and masks is not None else logits


def _pooled_at(features: torch.Tensor, found: torch.Tensor | None) -> torch.Tensor:
    if found is None:
        # Raw peaks are large enough to unsettle the layer that classifies them.
        return functional.layer_norm(features.flatten(2).amax(2), [int(features.shape[1])])
    weights = functional.avg_pool2d(found, int(found.shape[2]) // int(features.shape[2])) + 1e-4
    return (features * weights).sum((2, 3)) / weights.sum((2, 3))


class ConvolutionalLocator(Locator):
    """The decoder stops at a quarter of the resolution, which saves most of its cost."""

    def __init__(self, create: Create, io: IOSpec, frozen: int = 2) -> None:
        encoder = create(features_only=True, out_indices=(-4, -3, -2, -1))
        channels = encoder.feature_info.channels()
        super().__init__(io, 256 + channels[-2])
        self.encoder, encoder.rate_share = encoder, 1 / 3
        # Early layers work at full resolution, so they cost the most, and need the least change.
        self._frozen = _stem_and_stages(encoder, frozen) if frozen else []
        for part in self._frozen:
            part.requires_grad_(False)
        if self.regions:
            self.lateral = nn.ModuleList(map(partial(nn.Conv2d, kernel_size=1), channels, _WIDTHS))
            self.narrow = nn.ModuleList(
                map(partial(nn.Conv2d, kernel_size=1), _WIDTHS[1:], _WIDTHS)
            )
            self.mix = nn.ModuleList(block(width, width) for width in _WIDTHS)
            self.mask = nn.Conv2d(_WIDTHS[0], self.regions, 3, padding=1)
            self.mask.get_parameter("bias").data.fill_(PRIOR_LOGIT)
        if not io.dense:
            self.top = block(channels[-1], 256, 1)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in self._frozen:
            part.eval()
        return self

    def encode(self, images: torch.Tensor) -> list[torch.Tensor]:
        return self.encoder(images)

    def locate(self, features: list[torch.Tensor]) -> torch.Tensor:
        joined = self.mix[-1](self.lateral[-1](features[-1]))
        for level in reversed(range(len(_WIDTHS) - 1)):
            coarse = functional.interpolate(self.narrow[level](joined), scale_factor=2)
            joined = self.mix[level](self.lateral[level](features[level]) + coarse)
        return self.mask(joined)

    def pool(self, features: list[torch.Tensor], found: torch.Tensor | None) -> torch.Tensor:
        local = _pooled_at(features[-2], found)
        pooled = torch.cat([local, self.top(features[-1]).mean((2, 3))], 1)
        return functional.dropout(pooled, 0.2, self.training)


def _stem_and_stages(encoder: nn.Module, count: int) -> list[nn.Module]:
    parts = [part for part in encoder.children() if list(part.parameters())] or [encoder]
    stem = [part for part in parts[:2] if not isinstance(part, nn.Sequential)]
    stages = getattr(encoder, "blocks", None) or parts[len(stem) :]
    return [*stem, *list(stages)[:count]]


class TransformerLocator(Locator):
    def __init__(self, create: Create, io: IOSpec, frozen: int = 2, depth: int = 12) -> None:
        encoder = create(img_size=io.shape, num_classes=0)
        super().__init__(io, 2 * encoder.embed_dim)
        self.encoder, encoder.rate_share = encoder, 1 / 40
        encoder.blocks = encoder.blocks[:depth]
        if frozen:
            encoder.requires_grad_(False)
            nn.ModuleList([*encoder.blocks[frozen:], encoder.norm]).requires_grad_(True)
        if self.regions:
            self.mask = nn.Conv2d(encoder.embed_dim, self.regions * _CELLS_A_PATCH**2, 1)
            self.mask.get_parameter("bias").data.fill_(PRIOR_LOGIT)

    def encode(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        tokens = self.encoder.forward_features(1.3 * images)
        patches = tokens[:, self.encoder.num_prefix_tokens :].transpose(1, 2)
        rows, columns = self.encoder.patch_embed.grid_size
        return tokens[:, 0], patches.reshape(-1, self.encoder.embed_dim, rows, columns)

    def locate(self, features: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        return functional.pixel_shuffle(self.mask(features[1]), _CELLS_A_PATCH)

    def pool(
        self, features: tuple[torch.Tensor, torch.Tensor], found: torch.Tensor | None
    ) -> torch.Tensor:
        whole, patches = features
        local = patches.mean((2, 3)) if found is None else _pooled_at(patches, found)
        return torch.cat([whole, local], 1)


class Locators(Family):
    def check(self, name: str, spec: MemberSpec) -> None:
        check_timm_name(name, "locator/")

    def is_flat(self, name: str) -> bool:
        return True

    def is_dense(self, name: str) -> None:
        return None

    def learns_auxiliary(self, name: str) -> bool:
        return True

    def build(self, name: str, spec: MemberSpec, io: IOSpec) -> Built:
        with torch.device("meta"):
            bare = timm.create_model(name)
        weights, licence = timm_weights(name) if spec.pretrained is not False else (None, None)

        def create(**options: Any) -> nn.Module:
            with downloading(weights) if weights else nullcontext():
                return timm.create_model(name, bool(weights), in_chans=io.channels, **options)

        kind: Any = ConvolutionalLocator
        multiple = 32
        if isinstance(bare, VisionTransformer):
            kind, multiple = TransformerLocator, bare.patch_embed.patch_size[0]
        # Stretched rather than padded, so that the coarse masks cover exactly the window.
        shape = tuple(max(1, round(side / multiple)) * multiple for side in io.shape)
        options = ({} if weights else {"frozen": 0}) | spec.options
        network: nn.Module = kind(create, replace(io, shape=shape), **options)
        if shape != io.shape:
            network = Resized(network, shape, io.dense)
        return Built(network, weights=weights, licence=licence, learning_rate=3e-3)


family = Locators()
