"""Where DICOM frames lie, and the grid that they make when stacked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydicom import Dataset

from tumorboard.errors import ScanError
from tumorboard.scans.geometry import LPS_TO_RAS, known_spacing, placed_grid
from tumorboard.scans.scan import Grid
from tumorboard.scans.series import MAX_DIRECTION_DIFFERENCE

_SAME_POSITION_MM = 1e-3
_MAX_SLICE_OFFSET = 0.2  # of the spacing; scanners round positions to as little as 0.1 mm


@dataclass(frozen=True, eq=False)
class Frame:
    shape: tuple[int, int]
    spacing: tuple[float, ...] | None
    """Between rows, then between columns."""
    thickness: float | None
    position: np.ndarray | None
    directions: np.ndarray | None
    """Along a row, then down a column, in LPS."""
    slope: float
    intercept: float

    def affine(self, step: np.ndarray | None = None) -> np.ndarray | None:
        """(column, row, slice) to RAS, for a stack that starts here."""
        if self.position is None or self.directions is None or self.spacing is None:
            return None
        if step is None:
            step = np.cross(*self.directions) * (self.thickness or 1.0)
        affine = np.eye(4)
        in_plane = self.directions.T * self.spacing[::-1]
        affine[:3] = np.column_stack([in_plane, step, self.position])
        return LPS_TO_RAS @ affine


def frame_count(dataset: Dataset) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def frames_of(dataset: Dataset) -> list[Frame]:
    shared = list(dataset.get("SharedFunctionalGroupsSequence") or ())
    if per_frame := dataset.get("PerFrameFunctionalGroupsSequence"):
        if len(per_frame) != frame_count(dataset):
            raise ScanError("it describes more or fewer frames than it holds. Export it again.")
        return [_frame(dataset, [own, *shared]) for own in per_frame]
    return [_frame(dataset, shared)] * frame_count(dataset)


def stack_frames(frames: Sequence[Frame]) -> tuple[list[int], Grid]:
    """The frames' order along their normal, and their grid of (columns, rows, slices)."""
    first = frames[0]
    shape = (*first.shape[::-1], len(frames))
    if len(frames) == 1:
        affine = first.affine()
        return [0], Grid(shape) if affine is None else placed_grid(shape, affine)
    if frames[-1] is first:  # a multi-frame file of the old kind: no frame has its own position
        spacing = first.spacing and known_spacing((*first.spacing[::-1], first.thickness or 0))
        return list(range(len(frames))), Grid(shape, spacing)

    order = _order(frames)
    positions = np.array([frames[index].position for index in order])
    step = (positions[-1] - positions[0]) / (len(frames) - 1)
    offsets = positions - positions[0] - np.outer(range(len(frames)), step)
    if np.linalg.norm(offsets, axis=1).max() > _MAX_SLICE_OFFSET * np.linalg.norm(step):
        raise ScanError("its slices are not evenly spaced along a line. Resample it to NIfTI.")
    affine = frames[order[0]].affine(step)
    return order, Grid(shape) if affine is None else placed_grid(shape, affine)


def _order(frames: Sequence[Frame]) -> list[int]:
    if any(frame.position is None or frame.directions is None for frame in frames):
        raise ScanError("its slices have no positions to sort by. Export it with its geometry.")
    directions = np.array([frame.directions for frame in frames])
    spacings = np.array([frame.spacing or (0, 0) for frame in frames])
    if np.abs(directions - directions[0]).max() > MAX_DIRECTION_DIFFERENCE:
        raise ScanError("its slices are not parallel, as in a localiser. Give one series only.")
    if not np.allclose(spacings, spacings[0], rtol=1e-3):
        raise ScanError("its slices differ in pixel spacing. Give one series only.")
    depths = np.array([frame.position for frame in frames]) @ np.cross(*directions[0])
    order = np.argsort(depths)
    _check_gaps(depths[order])
    return order.tolist()


def _check_gaps(depths: np.ndarray) -> None:
    gaps = np.diff(depths)
    if gaps.min() < _SAME_POSITION_MM:
        raise ScanError(
            f"several slices lie at {depths[gaps.argmin()]:g} mm, as in a diffusion or time "
            "series. Keep one slice at each position."
        )
    usual = np.quantile(gaps, 0.5, method="lower")
    widest = int(gaps.argmax())
    if gaps[widest] > 1.5 * usual:
        raise ScanError(
            f"there is a gap of {gaps[widest]:.4g} mm after slice {widest + 1} of {len(depths)}, "
            f"between {depths[widest]:g} and {depths[widest + 1]:g} mm, where slices are otherwise "
            f"{usual:.4g} mm apart. Add the missing slices."
        )


def _frame(dataset: Dataset, groups: list[Dataset]) -> Frame:
    def tag(sequence: str, keyword: str) -> Any:
        items = [group[sequence][0] for group in groups if group.get(sequence)]
        values = (item.get(keyword) for item in (*items, dataset))
        return next((value for value in values if value not in (None, "")), None)

    spacing = tag("PixelMeasuresSequence", "PixelSpacing")
    position = tag("PlanePositionSequence", "ImagePositionPatient")
    directions = tag("PlaneOrientationSequence", "ImageOrientationPatient")
    thickness = tag("PixelMeasuresSequence", "SpacingBetweenSlices") or tag(
        "PixelMeasuresSequence", "SliceThickness"
    )
    return Frame(
        shape=(dataset.Rows, dataset.Columns),
        spacing=known_spacing(spacing) if spacing else None,
        thickness=abs(float(thickness)) if thickness else None,
        position=np.array(position, float).reshape(3) if position else None,
        directions=np.array(directions, float).reshape(2, 3) if directions else None,
        slope=float(tag("PixelValueTransformationSequence", "RescaleSlope") or 1),
        intercept=float(tag("PixelValueTransformationSequence", "RescaleIntercept") or 0),
    )
