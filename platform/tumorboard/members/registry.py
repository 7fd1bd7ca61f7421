"""Families of models, found by the prefix of a member's `model`."""

import importlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tumorboard.errors import TumorboardError, did_you_mean
from tumorboard.members.spec import IOSpec, MemberSpec

if TYPE_CHECKING:
    from torch import nn

# Imported on first use: each library takes seconds to load.
FAMILIES = {
    "timm": "tumorboard.members.timm_models",
    "smp": "tumorboard.members.smp_models",
    "locator": "tumorboard.members.locator",
    "lean": "tumorboard.members.lean_unet",
    "triplanar": "tumorboard.members.triplanar",
    "monai": "tumorboard.members.monai_models",
    "tumorboard": "tumorboard.members.published",
    "head": "tumorboard.members.heads",
}
_USER_FACTORIES = "tumorboard.members.user_models"


@dataclass(frozen=True)
class Built:
    network: "nn.Module"
    multiple: int = 1
    """Each side of the input must divide by this."""
    weights: str | None = None
    """Where the pretrained weights came from."""
    licence: str | None = None
    stages: tuple["nn.Module", ...] = ()
    """The parts of a segmenter whose outputs are its encoder's feature maps."""
    operations: float = 0
    """Floating-point operations for one window."""
    any_size: bool = False
    """Whether it can learn from patches that are smaller than its window."""
    learns_from_slices: bool = False
    """Whether it takes 2D patches of volumes in training, and whole windows afterwards."""
    learning_rate: float | None = None
    """One that is known to suit it."""


class Family(ABC):
    """A module in `FAMILIES` has one of these as its `family`."""

    def is_flat(self, name: str) -> bool:
        """Whether the network is 2D only, and so goes through volumes slice by slice."""
        return False

    def has_encoder(self, name: str) -> bool:
        return False

    def learns_auxiliary(self, name: str) -> bool:
        """Whether, as a classifier in training, it also gives logits for the auxiliary masks."""
        return False

    @abstractmethod
    def check(self, name: str, spec: MemberSpec) -> None:
        """Refuse a wrong name, without building or downloading anything."""

    @abstractmethod
    def is_dense(self, name: str) -> bool | None:
        """Whether the model answers for each voxel; None if it can do either."""

    @abstractmethod
    def build(self, name: str, spec: MemberSpec, io: IOSpec) -> Built: ...


def find_family(spec: MemberSpec) -> tuple[Family, str]:
    """The member's family and its name there. A bare name is timm's."""
    prefix, slash, name = spec.model.partition("/")
    if ":" in spec.model:
        module, name = _USER_FACTORIES, spec.model
    elif not slash:
        module, name = FAMILIES["timm"], spec.model
    elif prefix.lower() in FAMILIES:
        module = FAMILIES[prefix.lower()]
    else:
        raise TumorboardError(
            f"Model '{spec.model}': there is no family '{prefix}'. {did_you_mean(prefix, FAMILIES)}"
        )
    return importlib.import_module(module).family, name


def check_member(spec: MemberSpec) -> None:
    family, name = find_family(spec)
    family.check(name, spec)
    misplaced = {
        "encoder": not family.has_encoder(name),
        "fuzzy": family.is_dense(name) is False,
        "heads": family.is_dense(name) or spec.is_head,
        "shares": not family.learns_auxiliary(name),
        "mirror": spec.is_head,
        "tune": spec.is_head,
        "size": spec.is_head,
        "inputs": not spec.is_head,
        "select": not spec.is_head,
    }
    for key, wrong in misplaced.items():
        if wrong and getattr(spec, key):
            raise TumorboardError(f"Model '{spec.model}' takes no `{key}`. Remove that key.")
    if spec.is_head and not spec.inputs:
        raise TumorboardError(f"Model '{spec.model}' needs `inputs`: members, or texture.")


def refuse_pretrained(spec: MemberSpec) -> None:
    if spec.pretrained:
        raise TumorboardError(
            f"Model '{spec.model}' has no pretrained weights. Remove `pretrained: true`."
        )
