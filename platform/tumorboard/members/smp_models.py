"""Any segmentation-models-pytorch architecture with any encoder: `smp/Unet`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import segmentation_models_pytorch as smp
from huggingface_hub import hf_hub_download

from tumorboard.errors import TumorboardError, did_you_mean
from tumorboard.members.hub import check_timm_name, downloading, timm_weights
from tumorboard.members.registry import Built, Family
from tumorboard.members.spec import IOSpec, MemberSpec

DEFAULT_ENCODER = "tu-resnet18"
_TIMM_PREFIX = "tu-"
# smp's own widths cost several times a light encoder's time.
_THIN_DECODER = {"decoder_channels": (96, 64, 32, 16, 16)}


class Smp(Family):
    def check(self, name: str, spec: MemberSpec) -> None:
        if name.lower() not in smp.MODEL_ARCHITECTURES_MAPPING:
            known = [f"smp/{model.__name__}" for model in smp.MODEL_ARCHITECTURES_MAPPING.values()]
            raise TumorboardError(
                f"smp has no architecture '{name}'. {did_you_mean(spec.model, known)}"
            )
        check_encoder(spec)

    def is_flat(self, name: str) -> bool:
        return True

    def has_encoder(self, name: str) -> bool:
        return True

    def is_dense(self, name: str) -> bool:
        return True

    def build(self, name: str, spec: MemberSpec, io: IOSpec) -> Built:
        thin = name.lower() in ("unet", "unetplusplus") and "encoder_depth" not in spec.options
        create = partial(
            smp.create_model,
            name,
            spec.encoder or DEFAULT_ENCODER,
            in_channels=io.channels,
            classes=io.outputs,
            **(_THIN_DECODER if thin else {}) | spec.options,
        )
        return with_encoder(spec, create)


def check_encoder(spec: MemberSpec) -> None:
    encoder = spec.encoder or DEFAULT_ENCODER
    if encoder.startswith(_TIMM_PREFIX):
        check_timm_name(encoder.removeprefix(_TIMM_PREFIX), _TIMM_PREFIX)
    elif encoder not in (known := smp.encoders.get_encoder_names()):
        raise TumorboardError(
            f"smp has no encoder '{encoder}'. {did_you_mean(encoder, known)} "
            f"timm's models are encoders too, as '{_TIMM_PREFIX}NAME'."
        )


def with_encoder(spec: MemberSpec, create: Callable[..., Any]) -> Built:
    """`create(encoder_weights=...)` gives a network with an smp encoder as its `encoder`."""
    encoder = spec.encoder or DEFAULT_ENCODER
    # Built bare first, so that a wrong option is not reported as a failed download.
    network = create(encoder_weights=None)
    weights, licence = None, None
    variant: str | bool = True
    if spec.pretrained is not False:
        if encoder.startswith(_TIMM_PREFIX):
            weights, licence = timm_weights(encoder.removeprefix(_TIMM_PREFIX))
        else:
            weights, variant = _fetch_own_weights(encoder)
        with downloading(weights):
            network = create(encoder_weights=variant)
    return Built(network, network.encoder.output_stride, weights, licence, (network.encoder,))


def _fetch_own_weights(encoder: str) -> tuple[str, str]:
    """Download ahead of smp, which turns to other hosts when the hub fails."""
    variants = smp.encoders.encoders[encoder]["pretrained_settings"]
    variant = "imagenet" if "imagenet" in variants else next(iter(variants))
    repository, revision = variants[variant]["repo_id"], variants[variant]["revision"]
    with downloading(repository, f"timm's weights may be at hand, as '{_TIMM_PREFIX}NAME'. "):
        for file in ("config.json", "model.safetensors"):
            hf_hub_download(repository, file, revision=revision)
    return repository, variant


family = Smp()
