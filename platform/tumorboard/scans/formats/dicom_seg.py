"""Writing a DICOM SEG with highdicom, on the source images."""

import io
from collections.abc import Mapping
from importlib.metadata import version

import numpy as np

from tumorboard.scans.failures import silence
from tumorboard.scans.formats.dicom_header import DicomHeader
from tumorboard.scans.formats.dicom_seg_sources import source_images
from tumorboard.scans.scan import Grid

silence("highdicom")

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
    for segment, value in zip(segments, labels, strict=True):
        segment.SegmentDescription = f"Label value {value}"  # the standard fixes their numbers
    segmentation = highdicom.seg.Segmentation(
        source_images=source_images(header, grid),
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
