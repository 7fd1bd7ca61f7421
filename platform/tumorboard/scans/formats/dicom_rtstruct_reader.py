"""Reading an RT Structure Set onto its scan's grid."""

from collections import defaultdict

import numpy as np
from pydicom import Dataset

from tumorboard.errors import LimitError, ScanError
from tumorboard.scans.formats.dicom_header import DicomHeader
from tumorboard.scans.geometry import LPS_TO_RAS, MAX_OFFSET_VOXELS, placement
from tumorboard.scans.polygons import fill
from tumorboard.scans.scan import Grid
from tumorboard.scans.segments import Overlay, Segment, StoredMask

MAX_STRUCTURES = 255
_NOT_ANATOMY = {"EXTERNAL", "SUPPORT", "FIXATION", "BOLUS", "MARKER", "ISOCENTER", "CONTROL"}
_OWN_SERIES = "Give the series that it was drawn on."


def read(dataset: Dataset, grid: Grid) -> StoredMask:
    shape, affine = placement(grid)
    if affine is None:
        raise ScanError("its scan has no position to match its contours by. Give the DICOM series.")
    structures = {int(one.ROINumber): one for one in dataset.StructureSetROISequence}
    if len(dataset.ROIContourSequence) > MAX_STRUCTURES:
        raise LimitError(f"it has over {MAX_STRUCTURES} structures. Keep those that you need.")
    for observation in dataset.get("RTROIObservationsSequence") or ():
        if observation.get("RTROIInterpretedType") in _NOT_ANATOMY:
            structures.pop(int(observation.ReferencedROINumber), None)
    start = 0 in structures  # some systems count from 0, which a mask keeps for its background
    overlay = Overlay(
        (Segment(n + start, str(one.get("ROIName") or "")) for n, one in structures.items()), grid
    )
    to_index = np.linalg.inv(LPS_TO_RAS @ affine)[:3]
    for drawn in dataset.ROIContourSequence:
        number = int(drawn.ReferencedROINumber)
        contours = {  # one that was saved twice would cancel itself
            tuple(map(float, contour.ContourData))
            for contour in drawn.get("ContourSequence") or ()
            if contour.ContourGeometricType.startswith("CLOSED")
        }
        if number in structures and contours:
            _check_frame(structures[number], grid)
            indices = [
                np.reshape(one, (-1, 3)) @ to_index[:, :3].T + to_index[:, 3] for one in contours
            ]
            values = _filled(indices, shape) * np.uint16(number + start)
            overlay.add(values.reshape(grid.shape), grid)
    return overlay.mask()


def _check_frame(structure: Dataset, grid: Grid) -> None:
    if isinstance(grid.header, DicomHeader):
        own = grid.header.instances[0].get("FrameOfReferenceUID")
        if own and (structure.get("ReferencedFrameOfReferenceUID") or own) != own:
            raise ScanError(f"it is in another frame of reference than its scan. {_OWN_SERIES}")


def _filled(contours: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """A converted scan may have its slices along any axis."""
    if not all(np.isfinite(contour).all() for contour in contours):
        raise ScanError("a contour has a point that is not a number. Export it again.")
    off_slice = np.max([np.abs(one - one[0].round()).max(0) for one in contours], 0)
    if off_slice[axis := int(off_slice.argmin())] > MAX_OFFSET_VOXELS:
        raise ScanError(f"its contours do not lie on its scan's slices. {_OWN_SERIES}")
    on_slice = defaultdict(list)
    for contour in contours:
        on_slice[round(contour[0, axis])].append(np.delete(contour, axis, 1))
    slices = np.moveaxis(region := np.zeros(shape, bool), axis, 0)
    for index, polygons in on_slice.items():
        beside = (((one < -0.5).all(0) | (one > slices.shape[1:]).all(0)).any() for one in polygons)
        if not 0 <= index < len(slices) or any(beside):
            raise ScanError(f"it lies outside its scan. {_OWN_SERIES}")
        slices[index] = fill(polygons, slices.shape[1:])
    return region
