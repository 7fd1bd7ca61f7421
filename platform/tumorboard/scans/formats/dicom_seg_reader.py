"""Reading a DICOM SEG or RTSTRUCT onto its scan's grid."""

from pathlib import Path

import numpy as np
from pydicom import Dataset

from tumorboard.scans.formats import dicom_rtstruct_reader
from tumorboard.scans.formats.dicom import read_file, read_tags
from tumorboard.scans.formats.dicom_frames import Frame, frames_of
from tumorboard.scans.formats.dicom_pixels import decode_frames
from tumorboard.scans.geometry import placement
from tumorboard.scans.scan import Grid
from tumorboard.scans.segments import Overlay, Segment, StoredMask
from tumorboard.scans.series import MASK_MODALITIES


def is_segmentation(path: Path) -> bool:
    return read_tags(path, ["Modality"]).get("Modality") in MASK_MODALITIES


def read(path: Path, grid: Grid) -> StoredMask:
    dataset = read_file(path)
    if dataset.Modality == "RTSTRUCT":
        return dicom_rtstruct_reader.read(dataset, grid)
    pixels = decode_frames(dataset, files_in_series=1, as_mask=True)
    shared = list(dataset.get("SharedFunctionalGroupsSequence") or ())
    # A label map describes its background as segment 0.
    overlay = Overlay((_segment(s) for s in dataset.SegmentSequence if s.SegmentNumber), grid)
    for values, frame, groups in zip(
        pixels, frames_of(dataset), dataset.PerFrameFunctionalGroupsSequence, strict=True
    ):
        if dataset.SegmentationType != "LABELMAP":
            holder = next(g for g in (groups, *shared) if "SegmentIdentificationSequence" in g)
            number = np.uint16(holder.SegmentIdentificationSequence[0].ReferencedSegmentNumber)
            values = (values > dataset.get("MaximumFractionalValue", 1) / 2) * number
        overlay.add(*_placed(values[0], frame, grid))
    return overlay.mask()


def _segment(item: Dataset) -> Segment:
    types = list(item.get("SegmentedPropertyTypeCodeSequence") or ())[:1]
    if types:
        types += types[0].get("SegmentedPropertyTypeModifierCodeSequence") or ()
    return Segment(
        int(item.SegmentNumber),
        str(item.get("SegmentLabel") or ""),
        " ".join(
            f"{t.get('CodingSchemeDesignator')} {t.CodeValue}" for t in types if "CodeValue" in t
        ),
        " ".join(str(t.get("CodeMeaning") or "") for t in types),
    )


def _placed(values: np.ndarray, frame: Frame, grid: Grid) -> tuple[np.ndarray, Grid]:
    affine, frame_affine = placement(grid)[1], frame.affine()
    if affine is None or frame_affine is None:
        return values, Grid(values.shape)
    # The frame's own thickness is no measure of the distance between the scan's slices.
    normal = frame_affine[:3, 2] / np.linalg.norm(frame_affine[:3, 2])
    frame_affine[:3, 2] = normal * np.abs(normal @ affine[:3, :3]).max()
    return values.T[..., None], Grid((*values.T.shape, 1), affine=frame_affine)
