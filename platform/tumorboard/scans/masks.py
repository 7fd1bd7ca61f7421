"""Reading a mask onto its scan's grid."""

from pathlib import Path

import numpy as np

from tumorboard.errors import ScanError
from tumorboard.scans.channels import luminance
from tumorboard.scans.failures import blamed_on, decoding
from tumorboard.scans.formats import DICOM, format_of
from tumorboard.scans.geometry import align
from tumorboard.scans.read import decode, without_alpha
from tumorboard.scans.scan import Scan

_MAX_SCALING_ERROR = 0.1
_MAX_JPEG_TINT = 24
_MAX_MASK_COLOURS = 64


def read_mask(path: Path, scan: Scan, name: str | None = None) -> np.ndarray:
    """The file's own integer values on the scan's grid: uint8 where they fit, or else int32."""
    with blamed_on(name or path.name):
        if format_of(path) is DICOM:
            from tumorboard.scans.formats import dicom_seg_reader

            with decoding(DICOM.name):
                if dicom_seg_reader.is_segmentation(path):
                    return _integers(dicom_seg_reader.read(path, scan.grid))
        decoded = decode([path], as_mask=True)
        array = _picture_values(decoded.array) if decoded.colour else decoded.array
        if len(array) > 1:
            raise ScanError(
                f"it has {len(array)} channels. Save a mask as one, with a number for each label."
            )
        return _integers(align(array, decoded.grid, scan.grid, "its scan")[0])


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
