"""The base of everything that is written to a job file or a manifest."""

from pydantic import BaseModel, BeforeValidator, ConfigDict

ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
"""For keywords: `Segment` is `segment`."""


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
