"""Writing a DICOM SEG with highdicom, on the source images."""

from collections.abc import Mapping

import numpy as np
from highdicom.color import CIELabColor
from highdicom.seg import Segmentation, SegmentDescription

from tumorboard.scans.formats.dicom_codes import coding_of
from tumorboard.scans.formats.dicom_header import DicomHeader
from tumorboard.scans.formats.dicom_result import algorithm, as_label, series_tags, to_bytes
from tumorboard.scans.formats.dicom_seg_sources import source_images
from tumorboard.scans.provenance import Provenance
from tumorboard.scans.scan import Grid


def encode(
    mask: np.ndarray, grid: Grid, labels: Mapping[int, str], provenance: Provenance
) -> bytes:
    """One binary segment for each label, numbered from 1 in the order given."""
    header = grid.header
    assert isinstance(header, DicomHeader)
    slices = mask[None] if mask.ndim == 2 else mask.T
    segment_numbers = np.zeros(max(int(mask.max()), *labels) + 1, mask.dtype)
    segment_numbers[list(labels)] = range(1, len(labels) + 1)
    in_file_order = segment_numbers[slices[np.argsort(header.frame_order)]]
    segmentation = Segmentation(
        source_images=source_images(header, grid),
        pixel_array=in_file_order,
        segmentation_type="BINARY",
        segment_descriptions=[
            _segment(number, value, name, provenance)
            for number, (value, name) in enumerate(labels.items(), 1)
        ],
        omit_empty_frames=bool(in_file_order.any()),  # a file needs at least one frame
        content_label="RESEARCH_ONLY",
        **series_tags("segmentation", provenance),
    )
    return to_bytes(segmentation)


def _segment(number: int, value: int, name: str, provenance: Provenance) -> SegmentDescription:
    coding = coding_of(name, number - 1)
    segment = SegmentDescription(
        number,
        as_label(name),
        coding.category,
        coding.type,
        "AUTOMATIC",
        algorithm(provenance),
        tracking_uid=provenance.uid(f"segment {number}"),
        tracking_id=as_label(name),
        display_color=CIELabColor.from_rgb(*coding.colour),
    )
    segment.SegmentDescription = f"Label value {value}"  # the standard fixes their numbers
    return segment
