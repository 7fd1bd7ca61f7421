"""A member as the job file describes it, and the slot that its network must fit."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from tumorboard.schema import Record

Precision = Literal["float32", "bfloat16"]
Side = Annotated[int, Field(ge=16, le=2048)]


class MemberSpec(Record):
    model: str
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.+-]{0,79}$")] | None = None
    task: str | None = None
    encoder: str | None = None
    pretrained: bool | None = None
    """With None, pretrained wherever the family has weights."""
    options: dict[str, Any] = Field(default_factory=dict)
    size: Side | None = None
    context: Annotated[int, Field(ge=0, le=8)] = 1
    """Neighbouring slices, on each side, that a 2D member sees in a volume."""
    steps: PositiveInt | None = None
    epochs: PositiveFloat | None = None
    batch_size: Annotated[int, Field(ge=2, le=4096)] | None = None
    learning_rate: PositiveFloat | None = None
    precision: Precision | None = None
    fuzzy: bool = False
    heads: tuple[str, ...] = ()
    """Short for further members `head/KIND` with this one as their input."""
    inputs: tuple[str, ...] = ()
    """For a head: the members whose features it takes, or "texture"."""
    select: Literal["bee_colony"] | None = None
    """For a head: how to choose among those features."""
    tune: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """Values to try for dotted keys of this member. Every combination is trained."""

    @property
    def is_head(self) -> bool:
        return self.model.lower().startswith("head/")


@dataclass(frozen=True)
class Slot:
    """A network takes (batch, channels, *shape) and gives (batch, outputs[, *shape]) logits."""

    channels: int
    outputs: int
    shape: tuple[int, ...]
    dense: bool
    slice_axis: int = 2
    """The spatial axis along which a 2D network steps through a volume."""
