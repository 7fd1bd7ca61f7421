"""Reading a DICOM SEG onto its scan's grid."""

from pathlib import Path

import numpy as np

from tumorboard.errors import ScanError
from tumorboard.scans.formats.dicom import read_file, read_tags
from tumorboard.scans.formats.dicom_frames import Frame, frames_of
from tumorboard.scans.formats.dicom_pixels import decode_frames
from tumorboard.scans.geometry import align, placement
from tumorboard.scans.scan import Grid


def is_segmentation(path: Path) -> bool:
    return read_tags(path, ["Modality"]).get("Modality") == "SEG"


def read(path: Path, grid: Grid) -> np.ndarray:
    """Segment numbers on the grid. Where segments overlap, the higher number wins."""
    dataset = read_file(path)
    pixels = decode_frames(dataset, files_in_series=1, as_mask=True)
    shared = list(dataset.get("SharedFunctionalGroupsSequence") or ())
    mask = np.zeros(placement(grid)[0], np.uint16)
    for values, frame, groups in zip(
        pixels, frames_of(dataset), dataset.PerFrameFunctionalGroupsSequence, strict=True
    ):
        if dataset.SegmentationType != "LABELMAP":
            holder = next(g for g in (groups, *shared) if "SegmentIdentificationSequence" in g)
            number = np.uint16(holder.SegmentIdentificationSequence[0].ReferencedSegmentNumber)
            values = (values > dataset.get("MaximumFractionalValue", 1) / 2) * number
        _paint(mask, values[0], frame, grid)
    return mask.reshape(grid.shape)


def _paint(mask: np.ndarray, values: np.ndarray, frame: Frame, grid: Grid) -> None:
    affine, frame_affine = placement(grid)[1], frame.affine()
    if affine is None or frame_affine is None:
        if values.shape != grid.shape:
            raise ScanError("it or its scan has no position to match by. Save it as NIfTI.")
        np.maximum(mask, values[..., None], out=mask)
        return
    # The box that the frame covers, which may be a crop of a slice.
    rows, columns = values.shape
    corners = np.array([[0, 0, 0, 1], [columns - 1, rows - 1, 0, 1]]).T
    indices = np.rint(np.linalg.solve(affine, frame_affine @ corners)[:3]).astype(int)
    start, stop = indices.min(axis=1), indices.max(axis=1) + 1
    if (start < 0).any() or (stop > mask.shape).any():
        raise ScanError("it lies outside its scan. Check that the two belong together.")
    box = mask[tuple(map(slice, start, stop))]
    box_affine = affine.copy()
    box_affine[:3, 3] += affine[:3, :3] @ start
    # The frame's own thickness is no measure of the distance between the scan's slices.
    normal = frame_affine[:3, 2] / np.linalg.norm(frame_affine[:3, 2])
    frame_affine[:3, 2] = normal * np.abs(normal @ affine[:3, :3]).max()
    own_grid = Grid((columns, rows, 1), affine=frame_affine)
    box_grid = Grid(box.shape, affine=box_affine)
    np.maximum(box, align(values.T[None, ..., None], own_grid, box_grid, "its scan")[0], out=box)
