"""A scan, its mask and its maps as NIfTI files on one grid, for a viewer to show and to save."""

import gzip
import io
from dataclasses import dataclass

import numpy as np

from tumorboard.scans import COLOUR, GREY
from tumorboard.scans.geometry import placement
from tumorboard.scans.scan import Grid, Scan

_NIFTI_TYPES = (np.uint8, np.int16, np.uint16, np.float32)
_WINDOW_PERCENTILES = (1, 99.8)
_MOST_SAMPLES = 200_000


@dataclass(frozen=True)
class ChannelView:
    name: str
    nifti: bytes
    window: tuple[float, float]


@dataclass(frozen=True)
class ScanView:
    channels: tuple[ChannelView, ...]
    picture: tuple[str, bytes] | None
    """The suffix and content of a picture, which as NIfTI would gain a spacing or lose colour."""

    @property
    def size(self) -> int:
        return sum(len(one.nifti) for one in self.channels) + len((self.picture or ("", b""))[1])


def view_of(scan: Scan) -> ScanView:
    """Holds every voxel's value, and no header field but the geometry."""
    channels = tuple(
        ChannelView(name, as_nifti(values, scan.grid), _window(values))
        for name, values in zip(scan.channels, scan.array, strict=True)
    )
    is_picture = scan.array.ndim == 3 and scan.grid.slice_affine is None
    is_plain = scan.channels == COLOUR or (scan.channels == GREY and scan.grid.spacing is None)
    return ScanView(channels, _picture(scan.array) if is_picture and is_plain else None)


def as_nifti(values: np.ndarray, grid: Grid) -> bytes:
    """Gzipped, with the grid's own indices. A slice is one voxel thick."""
    import nibabel

    shape, affine = placement(grid)
    spacing = (*(grid.spacing or (1.0,) * values.ndim), 1.0)[:3]
    if affine is None and values.ndim == 2:  # rows run down the screen, and columns to its right
        affine = np.diag([-spacing[0], -spacing[1], 1, 1])[[1, 0, 2, 3]]
    values = values if values.dtype in _NIFTI_TYPES else values.astype(np.float32)
    image = nibabel.Nifti1Image(values.reshape(shape), affine)
    if affine is None:
        image.header.set_zooms(spacing)
    image.header.set_xyzt_units("mm" if grid.spacing else "unknown")
    return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)


def _window(values: np.ndarray) -> tuple[float, float]:
    """The values to show as black and as white. The background has no say in them."""
    step = int(np.ceil((values.size / _MOST_SAMPLES) ** (1 / values.ndim)))
    sample = values[(slice(None, None, step),) * values.ndim]
    tissue = sample[sample > sample.min()]
    low, high = np.percentile(tissue, _WINDOW_PERCENTILES) if tissue.size else (0, 0)
    return (float(low), float(high)) if low < high else (float(values.min()), float(values.max()))


def _picture(array: np.ndarray) -> tuple[str, bytes]:
    import imagecodecs
    import tifffile

    pixels = np.ascontiguousarray(array[0] if len(array) == 1 else np.moveaxis(array, 0, -1))
    if pixels.dtype in (np.uint8, np.uint16):
        return ".png", bytes(imagecodecs.png_encode(pixels, level=1))
    content = io.BytesIO()
    tifffile.imwrite(content, pixels, photometric="minisblack" if len(array) == 1 else "rgb")
    return ".tif", content.getvalue()
