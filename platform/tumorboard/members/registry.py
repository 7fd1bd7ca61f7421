"""Families of models, found by the prefix of a member's `model`."""

import importlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tumorboard.errors import TumorboardError, did_you_mean
from tumorboard.members.spec import MemberSpec, Slot

if TYPE_CHECKING:
    from torch import nn

# Imported on first use: each library takes seconds to load.
FAMILIES = {
    "timm": "tumorboard.members.timm_models",
    "smp": "tumorboard.members.smp_models",
    "monai": "tumorboard.members.monai_models",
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


class Family(ABC):
    """A module in `FAMILIES` has one of these as its `family`."""

    flat = False
    """Whether its networks are 2D only, and so go through volumes slice by slice."""
    has_encoders = False

    @abstractmethod
    def check(self, name: str, spec: MemberSpec) -> None:
        """Refuse a wrong name, without building or downloading anything."""

    @abstractmethod
    def is_dense(self, name: str) -> bool | None:
        """Whether the model answers for each voxel; None if it can do either."""

    @abstractmethod
    def build(self, name: str, spec: MemberSpec, slot: Slot) -> Built: ...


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
    if spec.encoder and not family.has_encoders:
        raise TumorboardError(f"Model '{spec.model}' takes no encoder. Remove that key.")
