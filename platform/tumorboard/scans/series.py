"""Sorting DICOM files into series, from their headers alone."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from operator import attrgetter
from pathlib import Path
from typing import Literal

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
from tumorboard.scans.series_descriptions import weighting_in

MAX_DIRECTION_DIFFERENCE = 1e-3
_TAGS = [
    "SOPClassUID", "PatientID", "StudyInstanceUID", "SeriesInstanceUID", "SeriesDescription",
    "SeriesNumber", "ProtocolName", "Modality", "EchoNumbers", *ACQUISITION_TAGS,
    "Rows", "Columns", "NumberOfFrames", "ImageOrientationPatient", "ImagePositionPatient",
]  # fmt: skip


class NamedBy(IntEnum):
    """What a series' sequence rests on. Of two series with one sequence, the higher is taken."""

    TAGS = 0
    DESCRIPTION = 1
    USER = 2


@dataclass(frozen=True)
class DicomSeries:
    """Slices in one folder that share a series, a size, a direction and an echo."""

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

    @property
    def keys(self) -> list[str]:
        """What an override may call it, the most exact first."""
        return [key.casefold() for key in (self.series_uid, self.number, self.description)]


@dataclass
class DicomFiles:
    series: list[DicomSeries] = field(default_factory=list)
    segmentations: list[DicomSeries] = field(default_factory=list)
    """DICOM SEG files, one in each."""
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
            found.series.append(instance.series)
        else:
            _add_to_parallel_stack(instance, stacks[instance.stack])
    for same_series in stacks.values():
        for stack in same_series:
            paths = sorted((each.series.files[0] for each in stack), key=natural_key)
            found.series.append(replace(stack[0].series, files=tuple(paths)))
    found.series.sort(key=lambda series: natural_key(series.files[0]))
    given = checked_overrides(overrides or {})
    for index, series in enumerate(found.series):
        if key := next((key for key in series.keys if key in given), None):
            found.series[index] = replace(series, sequence=given[key], named_by=NamedBy.USER)
    return found


def joined_sequences(study: Iterable[DicomSeries], wanted: Collection[str]) -> list[DicomSeries]:
    """A series for each wanted sequence that the study has; none if a choice would be a guess."""
    candidates = [each for each in study if each.sequence in wanted]
    best = {each.sequence: each.named_by for each in sorted(candidates, key=attrgetter("named_by"))}
    chosen = [each for each in candidates if each.named_by == best[each.sequence]]
    return chosen if len(chosen) == len(best) else []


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
    about = f"{text('ImageType')} {description}".lower()
    is_localiser = any(word in about for word in ("localizer", "localiser", "scout", "survey"))
    has_sequence = text("Modality") == "MR" and not is_localiser
    series = DicomSeries(
        files=(path,),
        patient_id=text("PatientID"),
        study_uid=text("StudyInstanceUID"),
        series_uid=text("SeriesInstanceUID"),
        description=description,
        number=text("SeriesNumber"),
        modality=text("Modality"),
        sequence=sequence_of(description, Acquisition.of(tags)) if has_sequence else None,
        is_localiser=is_localiser,
        named_by=NamedBy.DESCRIPTION if weighting_in(description) else NamedBy.TAGS,
    )
    if series.modality == "SEG":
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
        path.parent, series.patient_id, series.series_uid, series.number, is_localiser,
        text("Rows"), text("Columns"), text("EchoNumbers"),
    )  # fmt: skip
    return _Instance("image", series, stack, direction if stackable else None)
