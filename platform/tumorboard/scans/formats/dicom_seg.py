"""Writing a DICOM SEG with highdicom, on the source images."""

import copy
import io
from collections.abc import Mapping
from importlib.metadata import version

import numpy as np
from pydicom import Dataset, uid

from tumorboard.scans.failures import silence
from tumorboard.scans.formats.dicom_frames import frame_count
from tumorboard.scans.formats.dicom_header import DicomHeader
from tumorboard.scans.geometry import placement
from tumorboard.scans.scan import Grid

silence("highdicom")

# The standard wants these present even when empty; anonymisers often delete them.
_MAY_BE_EMPTY = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID",
    "StudyDate", "StudyTime", "ReferringPhysicianName", "PositionReferenceIndicator",
)  # fmt: skip
_SERIES_NUMBER = 900
_MAX_LABEL_LENGTH = 64


def encode(mask: np.ndarray, grid: Grid, labels: Mapping[int, str]) -> bytes:
    """One binary segment for each label, numbered from 1 in the order given."""
    import highdicom

    header = grid.header
    assert isinstance(header, DicomHeader)
    slices = mask[None] if mask.ndim == 2 else mask.T
    segment_numbers = np.zeros(max(int(mask.max()), *labels) + 1, mask.dtype)
    segment_numbers[list(labels)] = range(1, len(labels) + 1)
    in_file_order = segment_numbers[slices[np.argsort(header.frame_order)]]

    software = version("tumorboard")
    algorithm = highdicom.AlgorithmIdentificationSequence(
        "Tumorboard",
        highdicom.sr.CodedConcept("123110", "DCM", "Artificial Intelligence"),
        software,
    )
    abnormal = highdicom.sr.CodedConcept("49755003", "SCT", "Morphologically Abnormal Structure")
    lesion = highdicom.sr.CodedConcept("52988006", "SCT", "Lesion")
    segments = [
        highdicom.seg.SegmentDescription(
            number, name.replace("\\", "/")[:_MAX_LABEL_LENGTH], abnormal, lesion,
            "AUTOMATIC", algorithm,
        )
        for number, name in enumerate(labels.values(), start=1)
    ]  # fmt: skip
    segmentation = highdicom.seg.Segmentation(
        source_images=_source_images(header, grid),
        pixel_array=in_file_order,
        segmentation_type="BINARY",
        segment_descriptions=segments,
        series_instance_uid=highdicom.UID(),
        series_number=_SERIES_NUMBER,
        sop_instance_uid=highdicom.UID(),
        instance_number=1,
        manufacturer="Tumorboard",
        manufacturer_model_name="Tumorboard",
        software_versions=software,
        device_serial_number="0",
        series_description="Tumorboard segmentation, for research only",
        omit_empty_frames=bool(in_file_order.any()),  # a file needs at least one frame
        specific_character_set="ISO_IR 192",
    )
    content = io.BytesIO()
    segmentation.save_as(content)
    return content.getvalue()


def _source_images(header: DicomHeader, grid: Grid) -> list[Dataset]:
    """Copies of the scan's tags, completed with what highdicom insists on."""
    images = copy.deepcopy(list(header.instances))
    shape, affine = placement(grid)
    shared_uids = {
        keyword: images[0].get(keyword) or uid.generate_uid()
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    }
    for image in images:
        for keyword, value in shared_uids.items():
            setattr(image, keyword, value)
        image.Modality = image.get("Modality") or "OT"
        image.SOPInstanceUID = image.get("SOPInstanceUID") or uid.generate_uid()
        image.SOPClassUID = image.get("SOPClassUID") or uid.SecondaryCaptureImageStorage
        for keyword in _MAY_BE_EMPTY:
            image.setdefault(keyword, "")
        if image.PatientSex not in ("M", "F", "O"):
            image.PatientSex = ""
        if affine is None:
            image.pop("ImagePositionPatient", None)
        elif frame_count(image) == 1 and "SharedFunctionalGroupsSequence" not in image:
            distance = round(float(np.linalg.norm(affine[:3, 2])), 6)
            image.SliceThickness = image.get("SliceThickness") or distance
            if shape[2] > 1:
                image.SpacingBetweenSlices = distance
    return images
