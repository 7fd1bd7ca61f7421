"""The shapes of replies, as the OpenAPI document and /docs give them."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict


class Described(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Problem(Described):
    cause: str
    """What went wrong, and how to put it right."""


class EncodedFile(Described):
    format: Literal["png", "tiff", "nifti", "dicom"]
    """NIfTI is gzipped."""
    base64: str
    """The file's bytes."""


class Mask(EncodedFile):
    labels: dict[str, str]
    """The name of each value but 0. A PNG with one label holds 255 for it."""


class RegionMeasures(Described):
    count: int
    """Separate lesions. Voxels that touch at a corner are connected."""
    voxels: int
    """Voxels, or pixels, in all of them."""
    volume_ml: float | None
    """For a volume with a known spacing."""
    area_mm2: float | None
    """For a slice with a known spacing."""
    longest_diameter_mm: float | None
    """The greatest distance between two voxel centres of one lesion, in any direction."""
    longest_diameter_px: float | None
    """The same in pixels, where the spacing is unknown."""


class LesionMeasures(Described):
    number: int
    """From 1, for the largest."""
    voxels: int
    """Voxels, or pixels."""
    volume_ml: float | None
    """For a volume with a known spacing."""
    area_mm2: float | None
    """For a slice with a known spacing."""
    side: Literal["left", "right", "both"] | None
    """The patient's side. Null where the midline of the head was not found."""
    centre_voxel: list[int]
    """The index, in the mask, of the lesion's voxel that is nearest to its centre."""
    centre_ras_mm: list[float] | None
    """That voxel's place in the world: right, anterior, superior."""
    long_axis_mm: float | None
    """The longest diameter in any axial slice, from edge to edge."""
    short_axis_mm: float | None
    """The longest diameter at right angles to it, in the same slice."""
    long_axis_ends: list[list[float]] | None
    """The two ends of the long axis, as fractional indices."""
    short_axis_ends: list[list[float]] | None
    """The two ends of the short axis."""


class Measured(Described):
    mask: Mask
    """As NIfTI; as PNG if it was sent as a picture, or is one slice and `in_pixels` is set."""
    lesions: dict[str, RegionMeasures]
    """By region."""
    each_lesion: dict[str, list[LesionMeasures]]
    """By region, its largest lesions, largest first."""


class KnownCase(Described):
    label: str
    """Its class, or the regions that it has."""
    distance: float
    """How unlike this scan it is; 0 is the same."""
    picture: str | None
    """A data URL, if the model was trained with `show_cases`."""


class ViewChannel(Described):
    name: str
    """A sequence such as `flair`, a colour, or `grey`."""
    window: list[float]
    """The values to show as black and as white."""
    file: EncodedFile
    """Its voxels, with no header field but the geometry."""


class View(Described):
    channels: list[ViewChannel]
    """The scan as the server read it."""
    picture: EncodedFile | None
    """A plain picture, as one lossless file."""
    mask: EncodedFile | None
    """The mask, on the grid of the channels."""
    maps: dict[str, EncodedFile]
    """The explanation's maps, on that grid too."""
    oriented: bool
    """Whether the scan says which side is the patient's left."""
    in_pixels: bool
    """Whether the spacing is unknown, so that the one in these files means nothing."""
    midline: list[float] | None
    """The plane between the hemispheres: its product with (R, A, S, 1) is mm to the right of it."""


class Explanation(Described):
    nearest: list[KnownCase]
    """The training cases that are most like this scan."""
    maps: dict[str, EncodedFile]
    """`uncertainty` for a mask and `grad_cam` for a class, from 0 to 255, on the scan's grid."""
    view: View
    """All that a viewer needs, as NIfTI. It is as large as the scan."""


class ChosenSeries(Described):
    sequence: str
    """Such as `t1ce`."""
    series: str
    """The series' number and description, or the file's name."""
    reason: str
    """Why this one was taken."""
    uid: str
    """The Series Instance UID; empty unless it is DICOM."""


class Answer(Described):
    input: str
    """The scan's name, from the names of its files."""
    version: str
    """The version of the model that answered."""
    label: str | None
    """The most likely class. Null if the model does not classify."""
    probabilities: dict[str, float] | None
    """By class; they sum to one."""
    members: dict[str, float]
    """The weight of each member that ran; 0 for one that only fed another."""
    uncertainty: float
    """From 0 (sure) to 1."""
    unfamiliar: bool
    """The scan is unlike those that the model was trained on, so the answer may mean nothing."""
    needs_review: bool
    """Whether there is any reason for review."""
    review_reasons: list[str]
    """A sentence for each reason to doubt the answer."""
    notes: list[str]
    """What holds for every answer of this model, such as that it knows no healthy class."""
    repairs: list[str]
    """A sentence for each thing that was put right, aligned or removed on reading."""
    reference: str | None = None
    """The sequence on whose grid the mask lies, for a study of several."""
    chosen_series: list[ChosenSeries] = []
    """Which series was taken for each sequence, where there was a choice to make."""
    missing_sequences: list[str] = []
    """Sequences that the model was trained with, and that this study lacks."""
    not_assessable: dict[str, str] = {}
    """Regions that cannot be told without those, with the reason. They are not in `lesions`."""
    expected_dice: float | None = None
    """The model's estimate of its mask's overlap with the true one, from 0 to 1 (the same)."""
    mask: Mask | None = None
    """On the scan's own grid. Absent if the model draws no masks."""
    lesions: dict[str, RegionMeasures] | None = None
    """By region."""
    each_lesion: dict[str, list[LesionMeasures]] | None = None
    """By region, its largest lesions, largest first."""
    dicom_seg: EncodedFile | None = None
    """For DICOM input, the mask as a DICOM SEG."""
    dicom_report: EncodedFile | None = None
    """For DICOM input, the findings as a structured report (TID 1500)."""
    rtstruct: EncodedFile | None = None
    """For DICOM input and on request, the mask's outlines as an RTSTRUCT."""
    dicom_seg_problem: str | None = None
    """Why one of those DICOM files could not be made."""
    explanation: Explanation | None = None
    """With `?explain=true`."""


class Unanswered(Described):
    input: str
    """The scan's or the file's name."""
    cause: str
    """Why it has no answer."""


class Pooled(Described):
    input: str
    """The folder that holds the slices; empty for loose files."""
    scans: int
    """How many slices were pooled."""
    label: str
    """The most likely class."""
    probabilities: dict[str, float]
    """By class; they sum to one."""
    needs_review: bool
    """Whether any of the slices needs review."""
    review_reasons: list[str]
    """The slices' reasons, each once."""


class Answers(Described):
    version: str
    """The version of the model that answered."""
    results: list[Answer | Unanswered]
    """One for each scan."""
    skipped: list[Unanswered] = []
    """Files in a zip that were not taken for scans."""
    pooled: list[Pooled] | None = None
    """With `?pool=true`, one answer for the slices in each folder."""


class JobState(Described):
    id: str
    """Whoever has it can read the results."""
    state: Literal["running", "done", "failed"]
    """Ask again while it is `running`."""
    progress: float
    """From 0 to 1."""
    cause: str | None = None
    """Why it failed."""
    version: str | None = None
    """Once done, the version of the model that answered."""
    results: list[Answer | Unanswered] | None = None
    """Once done, one for each scan."""
    skipped: list[Unanswered] | None = None
    """Once done, the files in a zip that were not taken for scans."""
    pooled: list[Pooled] | None = None
    """Once done, and with `?pool=true`, one answer for the slices in each folder."""


class Health(Described):
    status: Literal["ok"]
    """Anything else is an error, with the status 503."""
    version: str
    """The version being served."""


class LabelMeanings(Described):
    name: str
    """Such as `binary` or `brats2021`."""
    labels: dict[str, str]
    """The name of each value in a mask."""
    regions: dict[str, list[int]]
    """The values that make up each region that is measured."""
    nested: bool
    """Whether each region lies inside the one before."""


class TaskInformation(Described):
    task: str
    """`classify` or `segment`."""
    outputs: list[str]
    """Its classes or regions."""
    dimensions: int
    """2 for pictures and slices, 3 for volumes."""
    channels: list[str]
    """The sequences or colours that it takes."""
    any_subset: bool
    """Whether it answers for a study that lacks some of them."""
    members: dict[str, float]
    """Each member's weight."""
    first_wave: list[str]
    """The members that run on every scan. The others run when these are unsure."""
    test_scores: dict[str, Any] | None
    """Scores on the test part, by name. Null if no cases were held out."""
    notes: list[str]
    """What holds for each of its answers."""
    scheme: LabelMeanings | None
    """What the values of its masks mean. Null if it draws none."""


class ModelInformation(Described):
    version: str
    """The version being served."""
    tasks: list[TaskInformation]
    """What the model does."""
    by_patient: bool
    """Whether its test scans are known to be of other patients than its training scans."""
    refused_version: str | None
    """One that was promoted, and did not load."""
    max_upload_bytes: int
    """The largest request that the service takes."""
    max_scans: int
    """The most scans in one request."""
