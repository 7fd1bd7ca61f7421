"""Architectures from papers that no library has: `tumorboard/pdcnn`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from segmentation_models_pytorch.encoders import get_encoder
from torch import nn

from tumorboard.errors import TumorboardError, did_you_mean
from tumorboard.members.published.c_means import CMeans
from tumorboard.members.published.nas_unet import NasUNet
from tumorboard.members.published.pdcnn import Pdcnn
from tumorboard.members.published.transformer import TransformerSegmenter
from tumorboard.members.published.unet3plus import UNet3Plus
from tumorboard.members.registry import Built, Family, refuse_pretrained
from tumorboard.members.smp_models import DEFAULT_ENCODER, check_encoder, with_encoder
from tumorboard.members.spec import IOSpec, MemberSpec


def _on_encoder(
    decoder: Callable[..., nn.Module], depth: int, spec: MemberSpec, io: IOSpec
) -> Built:
    def create(encoder_weights: Any) -> nn.Module:
        name = spec.encoder or DEFAULT_ENCODER
        encoder = get_encoder(name, io.channels, depth, encoder_weights)
        return decoder(encoder, io.outputs, **spec.options)

    return with_encoder(spec, create)


def _nas_unet(spec: MemberSpec, io: IOSpec) -> Built:
    network = NasUNet(io.channels, io.outputs, **spec.options)
    return Built(network, 4 * 2 ** len(network.down), stages=tuple(network.down))


def _pdcnn(spec: MemberSpec, io: IOSpec) -> Built:
    return Built(Pdcnn(io.channels, io.outputs, **spec.options))


def _c_means(spec: MemberSpec, io: IOSpec) -> Built:
    return Built(CMeans(io.channels, io.outputs, **spec.options))


_ON_ENCODERS = {
    "unet3plus": partial(_on_encoder, UNet3Plus, 5),
    "transformer": partial(_on_encoder, TransformerSegmenter, 4),
}
MODELS: dict[str, Callable[[MemberSpec, IOSpec], Built]] = {
    **_ON_ENCODERS,
    "nas_unet": _nas_unet,
    "pdcnn": _pdcnn,
    "fuzzy_c_means": _c_means,
}


class Published(Family):
    def check(self, name: str, spec: MemberSpec) -> None:
        if name not in MODELS:
            nearest = did_you_mean(spec.model, [f"tumorboard/{known}" for known in MODELS])
            raise TumorboardError(f"There is no member '{spec.model}'. {nearest}")
        (check_encoder if self.has_encoder(name) else refuse_pretrained)(spec)

    def is_flat(self, name: str) -> bool:
        return name != "fuzzy_c_means"

    def has_encoder(self, name: str) -> bool:
        return name in _ON_ENCODERS

    def is_dense(self, name: str) -> bool:
        return name != "pdcnn"

    def build(self, name: str, spec: MemberSpec, io: IOSpec) -> Built:
        return MODELS[name](spec, io)


family = Published()
