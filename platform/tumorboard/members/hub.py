"""Pretrained weights come from the model hub or not at all."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import timm
from huggingface_hub import hf_hub_download

from tumorboard.errors import TumorboardError, did_you_mean

_FROM_SCRATCH = "or set `pretrained: false` on the member to start from random weights"


def check_timm_name(name: str, prefix: str) -> None:
    tagged = "." in name
    if name not in (known := timm.list_pretrained() if tagged else timm.list_models()):
        nearest = did_you_mean(prefix + name, [prefix + other for other in known])
        raise TumorboardError(f"timm has no model '{name}'. {nearest}")


def timm_weights(name: str) -> tuple[str, str | None]:
    """The hub repository and the licence of a timm model's weights."""
    settings = timm.models.get_pretrained_cfg(name)
    if not settings or not settings.hf_hub_id:
        raise TumorboardError(
            f"The model hub has no pretrained weights for '{name}'. "
            f"Choose another model, {_FROM_SCRATCH}."
        )
    return settings.hf_hub_id, settings.license


def is_at_hand(name: str) -> bool:
    """Whether a timm model's weights are cached, or can be downloaded now."""
    try:
        hf_hub_download(timm_weights(name)[0], "model.safetensors")
    except Exception:
        return False
    return True


@contextmanager
def downloading(repository: str, hint: str = "") -> Iterator[None]:
    # timm warns of the classifier weights that an encoder has no use for.
    logging.getLogger("timm").setLevel(logging.ERROR)
    try:
        yield
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise TumorboardError(
            f"Could not get the pretrained weights '{repository}' from huggingface.co ({cause}). "
            f"{hint}Check the connection, {_FROM_SCRATCH}."
        ) from error
