"""The shapes of replies, as the OpenAPI document gives them."""

from typing import Any, Literal

from pydantic import BaseModel, Field


class Problem(BaseModel):
    cause: str


class EncodedFile(BaseModel):
    format: Literal["png", "nifti", "dicom"] = Field(description="NIfTI is gzipped.")
    base64: str


class Mask(EncodedFile):
    labels: dict[str, str]


class KnownCase(BaseModel):
    label: str
    distance: float
    picture: str | None = Field(description="A data URL, if the job had `show_cases`.")


class Explanation(BaseModel):
    nearest: list[KnownCase]
    maps: dict[str, EncodedFile] = Field(description="`uncertainty` and `grad_cam`, 0 to 255.")
    view: dict[str, Any] = Field(description="Pictures of each layer, slice by slice.")


class Answer(BaseModel):
    input: str
    version: str
    label: str | None
    probabilities: dict[str, float] | None
    members: dict[str, float] = Field(description="The weight of each member that ran.")
    uncertainty: float
    needs_review: bool
    review_reasons: list[str]
    notes: list[str]
    repairs: list[str]
    mask: Mask | None = None
    lesions: dict[str, dict[str, float | None]] | None = None
    dicom_seg: EncodedFile | None = None
    dicom_seg_problem: str | None = Field(None, description="Why DICOM input got no `dicom_seg`.")
    explanation: Explanation | None = None


class Unanswered(BaseModel):
    input: str
    cause: str


class Answers(BaseModel):
    version: str
    results: list[Answer | Unanswered]


class JobState(BaseModel):
    id: str
    state: Literal["running", "done", "failed"]
    progress: float = Field(description="From 0 to 1.")
    cause: str | None = None
    version: str | None = None
    results: list[Answer | Unanswered] | None = None


class Health(BaseModel):
    status: Literal["ok"]
    version: str


class TaskInformation(BaseModel):
    task: str
    outputs: list[str]
    dimensions: int
    channels: list[str]
    members: dict[str, float]
    first_wave: list[str]
    test_scores: dict[str, Any] | None
    notes: list[str]


class ModelInformation(BaseModel):
    version: str
    tasks: list[TaskInformation]
    by_patient: bool
    refused_version: str | None = Field(description="One that was promoted, and did not load.")
