"""A scan's tags as highdicom needs them. Scanners and anonymisers are less strict than it is."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from pydicom import DataElement, Dataset, config, uid
from pydicom.datadict import dictionary_VM, dictionary_VR
from pydicom.valuerep import DA, TM, format_number_as_ds, validate_value

from tumorboard.scans.formats.dicom_frames import Frame, frames_of
from tumorboard.scans.formats.dicom_header import DicomHeader
from tumorboard.scans.geometry import placement
from tumorboard.scans.scan import Grid

# The standard wants these present even when empty; anonymisers often delete them.
_MAY_BE_EMPTY = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID",
    "StudyDate", "StudyTime", "ReferringPhysicianName", "PositionReferenceIndicator",
)  # fmt: skip
_REBUILT = (
    "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence", "ImagePositionPatient",
    "ImageOrientationPatient", "PixelSpacing", "SliceThickness", "SpacingBetweenSlices",
    "SpecificCharacterSet",
)  # fmt: skip
_SEPARATORS = {"DA": r"[-./]", "TM": r":"}


def source_images(header: DicomHeader, grid: Grid) -> list[Dataset]:
    """The first file's tags for every file, each with its own UID and positions."""
    shared = _shared_tags(header.instances[0])
    frames = [frames_of(instance) for instance in header.instances]
    first = [frame for own in frames for frame in own][header.frame_order[0]]
    measures, orientation = _geometry(first, grid)
    images = []
    for instance, own in zip(header.instances, frames, strict=True):
        image = dataset_of(SOPInstanceUID=instance.get("SOPInstanceUID") or uid.generate_uid())
        image.update(shared)
        image.update(measures)
        if orientation:
            positions = [dataset_of(ImagePositionPatient=_decimals(one.position)) for one in own]
            image.update(orientation)
            image.update(positions[0])
            # In both places, as highdicom chooses between them by the SOP class.
            image.SharedFunctionalGroupsSequence = [
                dataset_of(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[orientation])
            ]
            image.PerFrameFunctionalGroupsSequence = [
                dataset_of(PlanePositionSequence=[position]) for position in positions
            ]
        images.append(image)
    return images


def _shared_tags(first: Dataset) -> Dataset:
    tags = _valid(first, leaving=(*_REBUILT, "SOPInstanceUID"))
    # Valid or not, these are what an archive finds the SEG's patient and scan by.
    tags.PatientID = first.get("PatientID") or ""
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"):
        setattr(tags, keyword, first.get(keyword) or uid.generate_uid())
    if tags.get("Modality") not in ("MR", "CT", "PT"):
        tags.Modality = "OT"
    if "Image Storage" not in uid.UID(tags.get("SOPClassUID") or "").name:
        tags.SOPClassUID = uid.SecondaryCaptureImageStorage
    if tags.get("PatientSex") not in ("M", "F", "O"):
        tags.PatientSex = ""
    for keyword in _MAY_BE_EMPTY:
        tags.setdefault(keyword, "")
    return tags


def _geometry(frame: Frame, grid: Grid) -> tuple[Dataset, Dataset]:
    """The pixel measures and the orientation, which the reader found alike in all slices."""
    shape, affine = placement(grid)
    measures = dataset_of(PixelSpacing=_decimals(frame.spacing)) if frame.spacing else Dataset()
    if affine is None or frame.directions is None:
        return measures, Dataset()
    (distance,) = _decimals([np.linalg.norm(affine[:3, 2]).round(6)])
    measures.SliceThickness = _decimals([frame.thickness])[0] if frame.thickness else distance
    if shape[2] > 1:
        measures.SpacingBetweenSlices = distance
    return measures, dataset_of(ImageOrientationPatient=_decimals(frame.directions.ravel()))


def _valid(dataset: Dataset, leaving: Iterable[str] = ()) -> Dataset:
    """The standard tags that have a valid value, or one that can be made so without a guess."""
    kept = Dataset()
    for tag in list(dataset.keys()):
        with suppress(Exception):  # pydicom raises anything at all on a malformed element
            element, kind = dataset[tag], dictionary_VR(tag)
            if element.keyword in leaving or element.is_empty:
                continue
            if kind == "SQ":
                items = map(_valid, element.value)
                values: list[Any] = [item for item in items if _is_whole(item)]
            else:
                values = list(element.value) if element.VM > 1 else [element.value]
                if len(values) > 1 and dictionary_VM(tag) == "1":  # a backslash in a text
                    values = [" ".join(map(str, values))]
                values = [_valid_value(kind, value) for value in values]
            if values:
                kept.add(DataElement(tag, kind, values))
    return kept


def _is_whole(item: Dataset) -> bool:
    is_code = "CodingSchemeDesignator" in item or "CodeValue" in item
    return "CodeMeaning" in item if is_code else bool(item)


def _valid_value(kind: str, value: Any) -> Any:
    if kind in _SEPARATORS:
        value = re.sub(_SEPARATORS[kind], "", str(value))
        (DA if kind == "DA" else TM)(value)  # raises on a day or an hour that does not exist
    elif kind == "DS":
        value = format_number_as_ds(float(value))
    elif kind in ("PN", "IS"):
        value = str(value)
    validate_value(kind, value, config.RAISE)
    return value


def _decimals(values: Any) -> list[str]:
    return [format_number_as_ds(float(value)) for value in values]


def dataset_of(**values: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in values.items():
        setattr(dataset, keyword, value)
    return dataset
