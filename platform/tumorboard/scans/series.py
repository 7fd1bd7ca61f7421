"""Sorting DICOM files into series, from their headers alone."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from tumorboard.errors import ScanError
from tumorboard.scans.acquisition import (
    ACQUISITION_TAGS,
    Acquisition,
    Overrides,
    checked_overrides,
    sequence_of,
)
from tumorboard.scans.failures import decoding
from tumorboard.scans.files import natural_key, suffix_of
from tumorboard.scans.formats import DICOM, SCAN_SUFFIXES, sniff
from tumorboard.scans.formats.detached import header_of

if TYPE_CHECKING:
    from pydicom import Dataset

    from tumorboard.scans.formats.dicom_frames import Frame

MAX_DIRECTION_DIFFERENCE = 1e-3
MASK_MODALITIES = ("SEG", "RTSTRUCT")
_TAGS = [
    "SOPClassUID", "PatientID", "StudyInstanceUID", "SeriesInstanceUID", "SeriesDescription",
    "SeriesNumber", "ProtocolName", "Modality", "EchoNumbers", *ACQUISITION_TAGS,
    "Rows", "Columns", "NumberOfFrames", "ImageOrientationPatient", "ImagePositionPatient",
    "PixelSpacing", "SliceThickness", "BodyPartExamined",
]  # fmt: skip


class NamedBy(IntEnum):
    """What a series' sequence rests on. The higher is the surer."""

    TAGS = 0
    DESCRIPTION = 1
    FILE = 2
    USER = 3

    @classmethod
    def of(cls, description: str, sequence: str | None) -> "NamedBy":
        """The tags may have overruled the description, or added the contrast."""
        return cls.DESCRIPTION if sequence_of(description, Acquisition()) == sequence else cls.TAGS


@dataclass(frozen=True)
class Coverage:
    """How much a series shows, and how finely."""

    narrowest_mm: float
    coarsest_mm: float
    is_axial: bool
    is_one_volume: bool

    @property
    def is_volume(self) -> bool:
        return self.narrowest_mm > 1.5 * self.coarsest_mm

    @classmethod
    def of(cls, shape: Sequence[int], affine: np.ndarray, is_one_volume: bool) -> Self | None:
        spacing = np.linalg.norm(affine[:3, :3], axis=0)
        if not np.isfinite(spacing).all():
            return None
        is_axial = bool(np.abs(affine[:3, spacing.argmax()]).argmax() == 2)
        is_even = bool(spacing.max() < 1.5 * spacing.min())  # so it can be cut in any plane
        return cls(min(spacing * shape), spacing.max(), is_axial or is_even, is_one_volume)


@dataclass(frozen=True)
class DicomSeries:
    """Slices in one folder that share a series, a size, a direction and an echo.

    Or the NIfTI file that such slices were converted to.
    """

    files: tuple[Path, ...]
    patient_id: str = ""
    study_uid: str = ""
    series_uid: str = ""
    description: str = ""
    number: str = ""
    modality: str = ""
    sequence: str | None = None
    """The MR sequence or `OTHER`, where the tags, the description or the user make it plain."""
    is_localiser: bool = False
    named_by: NamedBy = NamedBy.TAGS
    is_derived: bool = False
    body_part: str = ""
    coverage: Coverage | None = None

    @property
    def keys(self) -> list[str]:
        return series_keys(self.series_uid, self.number, self.description)


def series_keys(uid: str, number: str, description: str) -> list[str]:
    """What an override may call a series, the most exact first."""
    return [key.casefold() for key in (uid, number, description)]


@dataclass
class DicomFiles:
    series: list[DicomSeries] = field(default_factory=list)
    segmentations: list[DicomSeries] = field(default_factory=list)
    """SEG and RTSTRUCT files, one in each."""
    not_images: list[Path] = field(default_factory=list)
    """Reports, presentation states, directories and the like."""
    unreadable: list[Path] = field(default_factory=list)
    """`read_scan` gives the cause."""


@dataclass(frozen=True)
class _Instance:
    kind: Literal["image", "segmentation", "other"]
    series: DicomSeries
    stack: tuple[object, ...]
    """What the slices of one volume have in common, besides their direction."""
    direction: np.ndarray | None
    """None for a file that is a scan on its own."""
    frames: Sequence["Frame"] = ()


def is_dicom(path: Path) -> bool:
    """Trusts a scan extension, so that a large folder of pictures is not opened file by file."""
    suffix = suffix_of(path)
    if suffix in (".raw", ".zraw") or header_of(path):  # bare voxels may start as DICOM does
        return False
    return suffix in DICOM.suffixes if suffix in SCAN_SUFFIXES else sniff(path) is DICOM


def group_dicom_series(files: Iterable[Path], overrides: Overrides | None = None) -> DicomFiles:
    found = DicomFiles()
    stacks: dict[tuple[object, ...], list[list[_Instance]]] = defaultdict(list)
    for path in files:
        try:
            with decoding(DICOM.name):
                instance = _describe(path)
        except ScanError:
            found.unreadable.append(path)
            continue
        if instance.kind == "other":
            found.not_images.append(path)
        elif instance.kind == "segmentation":
            found.segmentations.append(instance.series)
        elif instance.direction is None:
            found.series.append(replace(instance.series, coverage=_coverage(instance.frames)))
        else:
            _add_to_parallel_stack(instance, stacks[instance.stack])
    for same_series in stacks.values():
        for stack in same_series:
            paths = sorted((each.series.files[0] for each in stack), key=natural_key)
            coverage = _coverage([frame for each in stack for frame in each.frames])
            found.series.append(replace(stack[0].series, files=tuple(paths), coverage=coverage))
    found.series.sort(key=lambda series: natural_key(series.files[0]))
    found.series = overridden(found.series, overrides or {})
    return found


def overridden(series: Iterable[DicomSeries], overrides: Overrides) -> list[DicomSeries]:
    given, named = checked_overrides(overrides), []
    for each in series:
        key = next((key for key in each.keys if key in given), None)
        named.append(replace(each, sequence=given[key], named_by=NamedBy.USER) if key else each)
    return named


def is_localiser(words: str) -> bool:
    return any(word in words.lower() for word in ("localizer", "localiser", "scout", "survey"))


def _coverage(frames: Sequence["Frame"]) -> Coverage | None:
    placed = [frame for frame in frames if frame.affine() is not None]
    if not placed:
        return None
    normal = np.cross(*np.array(placed[0].directions))
    depths = np.unique((np.array([frame.position for frame in placed]) @ normal).round(2))
    gaps = np.diff(depths) if len(depths) > 1 else np.array([placed[0].thickness or 1.0])
    is_one_volume = len(depths) == len(frames) and gaps.max() <= 1.5 * gaps.min()
    affine = np.array(placed[0].affine(normal * gaps.mean()))
    return Coverage.of((*placed[0].shape[::-1], len(depths)), affine, bool(is_one_volume))


def _frames(tags: "Dataset") -> list["Frame"]:
    from tumorboard.scans.formats.dicom_frames import frame_count, frames_of

    with suppress(Exception):  # reading the series says what is wrong with it
        if tags.get("PerFrameFunctionalGroupsSequence") or frame_count(tags) == 1:
            return frames_of(tags)
    return []


def _add_to_parallel_stack(instance: _Instance, stacks: list[list[_Instance]]) -> None:
    for stack in stacks:
        first = stack[0].direction
        assert first is not None
        if np.abs(first - instance.direction).max() <= MAX_DIRECTION_DIFFERENCE:
            stack.append(instance)
            return
    stacks.append([instance])


def _describe(path: Path) -> _Instance:
    if sniff(path) is not DICOM:
        raise ScanError("it is not DICOM")
    tags = DICOM.module.read_tags(path, _TAGS)

    def text(keyword: str) -> str:
        return str(tags.get(keyword) or "").strip()

    description = text("SeriesDescription") or text("ProtocolName")
    scout = is_localiser(f"{text('ImageType')} {description}")
    has_sequence = text("Modality") == "MR" and not scout
    sequence = sequence_of(description, Acquisition.of(tags)) if has_sequence else None
    series = DicomSeries(
        files=(path,),
        patient_id=text("PatientID"),
        study_uid=text("StudyInstanceUID"),
        series_uid=text("SeriesInstanceUID"),
        description=description,
        number=text("SeriesNumber"),
        modality=text("Modality"),
        sequence=sequence,
        is_localiser=scout,
        named_by=NamedBy.of(description, sequence),
        is_derived="DERIVED" in text("ImageType"),
        body_part=text("BodyPartExamined"),
    )
    if series.modality in MASK_MODALITIES:
        return _Instance("segmentation", series, (), None)
    if "Rows" not in tags or series.modality == "RTDOSE":
        sop_class = tags.get("SOPClassUID") or tags.file_meta.MediaStorageSOPClassUID
        if "Image" in sop_class.name or "Storage" not in sop_class.name:
            raise ScanError("its header is cut off")
        return _Instance("other", series, (), None)
    direction = np.array(tags.get("ImageOrientationPatient") or (), float)
    stackable = (
        direction.shape == (6,)
        and text("ImagePositionPatient")
        and int(tags.get("NumberOfFrames") or 1) == 1
    )
    stack = (
        path.parent, series.patient_id, series.series_uid, series.number, scout,
        text("Rows"), text("Columns"), text("EchoNumbers"),
    )  # fmt: skip
    return _Instance("image", series, stack, direction if stackable else None, _frames(tags))
