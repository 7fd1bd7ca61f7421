"""The `ensembles:` section of a job: which members to fuse, and by what rule."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from tumorboard.schema import ANY_CASE, Record

_TITLES = {
    "routed": "routed",
    "mean": "plain mean",
    "fixed": "fixed weights",
    "genetic": "genetic search",
    "select": "one member by scan",
}


class EnsembleSpec(Record):
    rule: Annotated[Literal["routed", "mean", "fixed", "genetic", "select"], ANY_CASE] = "routed"
    name: Annotated[str, Field(max_length=80)] | None = None
    members: tuple[str, ...] = ()
    """With none, all of the task's."""
    weights: tuple[NonNegativeFloat, ...] = ()
    """For `fixed`, in the order of `members`."""
    neighbours: Annotated[int, Field(ge=1, le=1000)] = 5
    """For `select`: k."""
    distance_weight: NonNegativeFloat = 0.1
    """For `select`: lambda."""

    @model_validator(mode="after")
    def _weights_fit_the_rule(self) -> Self:
        if len(set(self.members)) < len(self.members):
            raise ValueError("a member is listed twice")
        if self.rule != "fixed" and self.weights:
            raise ValueError("only `rule: fixed` takes weights")
        if self.rule == "fixed" and (
            len(self.weights) != len(self.members) or not any(self.weights)
        ):
            raise ValueError(
                "`rule: fixed` needs `members`, and `weights` with one number for each"
            )
        return self

    @property
    def title(self) -> str:
        return self.name or self.qualified(_TITLES[self.rule])

    @property
    def searches(self) -> bool:
        return self.rule in ("routed", "genetic")

    def qualified(self, method: str) -> str:
        shares = [f" {weight:g}" for weight in self.weights] or [""] * len(self.members)
        listed = " + ".join(map("".join, zip(self.members, shares, strict=True)))
        return f"{method}: {listed}" if listed else method
