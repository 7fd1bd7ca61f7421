"""A member as the job file describes it, and the input and output that its network must have."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from tumorboard.schema import ANY_CASE, Record

Precision = Literal["float32", "bfloat16", "float16"]
Side = Annotated[int, Field(ge=16, le=2048)]


class MemberSpec(Record):
    model: str
    name: str | None = None
    task: Annotated[str | None, ANY_CASE] = None
    encoder: str | None = None
    pretrained: bool | None = None
    """With None, pretrained wherever the family has weights."""
    options: dict[str, Any] = Field(default_factory=dict)
    size: Side | None = None
    patch: Side | None = None
    """The side of what it learns from, where that is to be smaller than the window."""
    context: Annotated[int, Field(ge=0, le=8)] = 1
    """Neighbouring slices, on each side, that a 2D member sees in a volume."""
    steps: PositiveInt | None = None
    epochs: PositiveFloat | None = None
    batch_size: Annotated[int, Field(ge=1, le=4096)] | None = None
    learning_rate: PositiveFloat | None = None
    precision: Annotated[Precision | None, ANY_CASE] = None
    workers: Annotated[int, Field(ge=1, le=1024)] = 1
    """More than one share each batch, with a GPU each where there are GPUs."""
    fuzzy: bool = False
    mirror: bool = False
    """Once trained, average its answers for the scan and the scan's mirror image."""
    shares: str | None = None
    """For a segmenter: the classifier that learned the masks too, and whose weights it takes."""
    heads: tuple[str, ...] = ()
    """Short for further members `head/KIND` with this one as their input."""
    inputs: tuple[str, ...] = ()
    """For a head: the members whose features it takes, or "texture"."""
    select: Annotated[Literal["bee_colony"] | None, ANY_CASE] = None
    """For a head: how to choose among those features."""
    tune: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """Values to try for dotted keys of this member. Every combination is trained."""

    @field_validator("name")
    @classmethod
    def _can_name_a_folder(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z0-9][\w.+-]{0,99}", name, re.ASCII):
            raise ValueError(
                "use up to 100 of A-Z, a-z, 0-9 and . + - _, with none of those four first"
            )
        return name

    @property
    def is_head(self) -> bool:
        return self.model.lower().startswith("head/")


@dataclass(frozen=True)
class IOSpec:
    """A network takes (batch, channels, *shape) and gives (batch, outputs[, *shape]) logits."""

    channels: int
    outputs: int
    shape: tuple[int, ...]
    dense: bool
    auxiliary_outputs: int = 0
    """For a classifier: how many regions of masks there are to learn from as well."""
    slice_axes: tuple[int, ...] = (2,)
    """The axes along which a 2D network can step through a volume, the best first."""
