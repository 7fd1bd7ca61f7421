"""Reading a mask onto its scan's grid."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from tumorboard.errors import LimitError, ScanError
from tumorboard.scans.channels import luminance
from tumorboard.scans.drawn_on import possible_grids
from tumorboard.scans.failures import blamed_on, decoding
from tumorboard.scans.formats import DICOM, NRRD, format_of
from tumorboard.scans.geometry import align, as_slice, as_stored
from tumorboard.scans.read import decode, without_alpha
from tumorboard.scans.scan import Grid, Scan
from tumorboard.scans.segments import StoredMask

_MAX_SCALING_ERROR = 0.1
_MAX_JPEG_TINT = 24
_MAX_MASK_COLOURS = 64


def read_mask(path: Path, scan: Scan, name: str | None = None) -> np.ndarray:
    """The file's own integer values on the scan's grid: uint8 where they fit, or else int32.

    Segments are given by number, and where they overlap the higher number wins.
    """
    mask = open_mask(path, scan, name)
    for value, segments in (mask.segments or {}).items():
        mask.values[mask.values == value] = segments[-1].number
    return _integers(mask.values) if mask.segments is not None else mask.values


def open_mask(
    path: Path, scan: Scan, name: str | None = None, trust_voxel_order: bool = False
) -> StoredMask:
    """A mask on its scan's grid, with its segments if the file describes any."""
    mask, carry = open_as_drawn(path, scan, name, trust_voxel_order)
    return replace(mask, values=carry(mask.values))


def open_as_drawn(
    path: Path, scan: Scan, name: str | None = None, trust_voxel_order: bool = False
) -> tuple[StoredMask, Callable[[np.ndarray], np.ndarray]]:
    """A mask on the grid of the sequence that it was drawn on, and the way to its scan's grid."""
    with blamed_on(name or path.name):
        place, series = _reader(path)
        choices = possible_grids(scan, path, series)
        errors = []
        for trusting in sorted({False, trust_voxel_order}):
            for grid, carry in choices:
                try:
                    return place(grid, trusting), carry
                except LimitError:
                    raise
                except ScanError as error:
                    errors.append(error)
        raise errors[-len(choices)]


def _reader(path: Path) -> tuple[Callable[[Grid, bool], StoredMask], set[str]]:
    """What puts the mask on a grid, and the DICOM series that it says it was drawn on."""
    if (file_format := format_of(path)) is DICOM:
        from tumorboard.scans.formats import dicom_seg_reader

        def read_dicom(grid: Grid, _: bool) -> StoredMask:
            with decoding(DICOM.name):
                return dicom_seg_reader.read(path, grid)

        with decoding(DICOM.name):
            if dicom_seg_reader.is_segmentation(path):
                return read_dicom, DICOM.module.referenced_series(path)
    decoded = decode([path], as_mask=True)

    def read(grid: Grid, trust_voxel_order: bool) -> StoredMask:
        if file_format is NRRD:
            from tumorboard.scans.formats import slicer_segments

            with decoding(NRRD.name):
                if mask := slicer_segments.read(path, decoded, grid):
                    return mask
        array = _picture_values(decoded.array) if decoded.colour else decoded.array
        if len(array) > 1:
            raise ScanError(
                f"it has {len(array)} channels. Save a mask as one, with a number for each label."
            )
        return _placed(array[0], decoded.grid, grid, trust_voxel_order)

    return read, set()


def _placed(values: np.ndarray, grid: Grid, target: Grid, trust_voxel_order: bool) -> StoredMask:
    try:
        aligned = align(values[None], grid, target, "its scan")[0]
    except ScanError as error:
        if (grid.stored or grid).shape != (target.stored or target).shape:
            raise
        if not trust_voxel_order:
            raise ScanError(
                f"{str(error).removesuffix('.')}; if only its header was lost on saving, "
                "use --set reading.trust_voxel_order=true."
            ) from None
        values = as_stored(values, grid)[0]
        if target.stored:
            values = as_slice(values[None], target.stored)[0][0]
        return StoredMask(_integers(values), by_voxel_order=True)
    return StoredMask(_integers(aligned))


def _picture_values(picture: np.ndarray) -> np.ndarray:
    colours = without_alpha(picture)
    if len(picture) in (2, 4) and np.ptp(picture[-1]) and not np.ptp(colours, axis=(1, 2)).any():
        return picture[-1:]  # painted in the alpha channel alone
    if len(colours) == 1:
        return colours
    brightness = np.rint(luminance(colours))
    distinct = np.unique(np.ravel_multi_index(tuple(colours), (int(colours.max()) + 1,) * 3))
    flat_colours = len(np.unique(brightness)) == len(distinct) <= _MAX_MASK_COLOURS
    if not flat_colours and np.ptp(colours, axis=0).max() > _MAX_JPEG_TINT:
        raise ScanError(
            f"its {len(distinct):,} colours cannot be told apart as labels. "
            "Save it as a grey or palette PNG, with a number for each label."
        )
    return brightness[None]


def _integers(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        if not np.isfinite(values).all():
            raise ScanError("it holds NaN or infinite values. Save its background as 0.")
        rounded = np.rint(values)
        # Rounding a smoothed 0/1 or 0/255 mask is harmless; between labels it invents others.
        if 1 < rounded.max() < 128 and np.abs(values - rounded).max() > _MAX_SCALING_ERROR:
            raise ScanError(
                "it holds fractions between its labels. "
                "Resample masks with nearest-neighbour interpolation."
            )
        values = rounded
    low, high = int(values.min()), int(values.max())
    if max(-low, high) > np.iinfo(np.int32).max:
        raise ScanError("its values are too large to be labels. Number the labels from 1.")
    return values.astype(np.uint8 if low >= 0 and high <= 255 else np.int32, order="C")
