"""The job file's settings for preprocessing and augmentation."""

from typing import Annotated, Self

from pydantic import Field, PositiveFloat, model_validator

from tumorboard.members.spec import Side
from tumorboard.preprocess.steps import Step
from tumorboard.preprocess.texture import Texture
from tumorboard.schema import Record

Degrees = Annotated[float, Field(ge=0, le=180)]
Share = Annotated[float, Field(ge=0, le=1)]


class Augmentation(Record):
    """The largest random change of each kind."""

    rotation: Degrees = 15
    shear: Annotated[float, Field(ge=0, le=45)] = 5
    shift: Share = 0.06
    zoom: Share = 0.15
    intensity: Share = 0.25
    diffusion: Share = 0
    """The share of images that are smoothed by anisotropic diffusion."""
    bias: Share = 0
    """How unevenly each channel may be lit, as by a receive coil."""
    blur: Share = 0
    """The share of channels that are smeared along an axis, as by thick slices."""
    noise: Share = 0
    missing: Annotated[float, Field(ge=0.05, le=1)] = 0.4
    """The share of studies that may lose some of their sequences."""
    fading: Annotated[float, Field(ge=0, le=0.9)] = 0
    """The share of its contrast that a lesion may lose in each sequence."""
    unenhanced: Share = 0
    """The share of studies whose tumour is made not to enhance, by giving its T1c its T1."""
    flip: bool | None = None
    """Left to right. With None, unless the labels depend on the side."""


class PreprocessOptions(Record):
    """What is None is chosen from the training data and the hardware."""

    size: Side | tuple[Side, ...] | None = None
    spacing: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    ct_window: tuple[float, float] | None = None
    crop: bool | None = None
    grey: bool = False
    steps: tuple[Step, ...] = ()
    texture: Texture = Texture()

    @model_validator(mode="after")
    def _window_rises(self) -> Self:
        if self.ct_window and self.ct_window[0] >= self.ct_window[1]:
            raise ValueError("ct_window must be [low, high]")
        return self
