"""The `reading:` and `split:` sections of a job."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from tumorboard.schema import ANY_CASE, Record


class DataOptions(Record):
    layout: str | None = None
    """Read the data as this layout instead of recognising one."""
    patient_pattern: str | None = None
    """A regular expression on a case's relative path; group `patient`, or the first, is its id."""
    clinical_file: Path | None = None
    """A table with a row for each patient. By default, the one in the data with these columns."""
    label_column: Annotated[str, Field(min_length=1)] | None = None
    """The heading of the table's column that holds the class."""
    patient_column: Annotated[str, Field(min_length=1)] | None = None
    """The heading of the column of ids, where it is not recognised."""
    label_scheme: str | None = None
    """What the masks' values mean, by name."""
    undrawn_slices: Annotated[Literal["ignore", "background"] | None, ANY_CASE] = None
    """What the empty slices are in a mask that is drawn on only every few slices."""
    trust_voxel_order: bool = False
    """Use a mask that has its scan's shape as it is stored, where its header puts it elsewhere."""
    check_labels: bool = True
    """Check from the images that each label is the tissue that its scheme says."""
    check_sequences: bool = True
    """Check from the images that each channel is the sequence that it is named as."""

    @field_validator("patient_pattern")
    @classmethod
    def _captures_an_id(cls, pattern: str | None) -> str | None:
        if pattern is not None:
            try:
                groups = re.compile(pattern).groups
            except re.error as error:
                raise ValueError(f"not a regular expression: {error}") from error
            if not groups:
                raise ValueError(r"put brackets round the patient's id, as in '(P\d+)_'")
        return pattern


class SplitOptions(Record):
    validation: float = Field(default=0.15, ge=0, lt=1)
    test: float = Field(default=0.15, ge=0, lt=1)
    file: Path | None = None
    """A table of cases or patients with the part of each."""

    @model_validator(mode="after")
    def _leaves_training_cases(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test must add up to less than 1")
        return self
