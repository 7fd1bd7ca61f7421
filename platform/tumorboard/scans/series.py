"""Sorting DICOM files into series, from their headers alone."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from tumorboard.errors import ScanError
from tumorboard.scans.failures import decoding
from tumorboard.scans.files import natural_key, suffix_of
from tumorboard.scans.formats import DICOM, SCAN_SUFFIXES, sniff
from tumorboard.scans.sequences import sequence_in_description

MAX_DIRECTION_DIFFERENCE = 1e-3
_TAGS = [
    "SOPClassUID", "PatientID", "StudyInstanceUID", "SeriesInstanceUID", "SeriesDescription",
    "SeriesNumber", "ProtocolName", "Modality", "ImageType", "ContrastBolusAgent", "EchoNumbers",
    "Rows", "Columns", "NumberOfFrames", "ImageOrientationPatient", "ImagePositionPatient",
]  # fmt: skip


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
    """The MR sequence, where the description makes it plain."""
    is_localiser: bool = False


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
    return suffix in DICOM.suffixes if suffix in SCAN_SUFFIXES else sniff(path) is DICOM


def group_dicom_series(files: Iterable[Path]) -> DicomFiles:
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
    return found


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
    contrast_given = text("ContrastBolusAgent").lower() not in ("", "no", "none")
    has_sequence = text("Modality") == "MR" and not is_localiser
    series = DicomSeries(
        files=(path,),
        patient_id=text("PatientID"),
        study_uid=text("StudyInstanceUID"),
        series_uid=text("SeriesInstanceUID"),
        description=description,
        number=text("SeriesNumber"),
        modality=text("Modality"),
        sequence=sequence_in_description(description, contrast_given) if has_sequence else None,
        is_localiser=is_localiser,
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
