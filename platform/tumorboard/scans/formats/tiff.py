"""TIFF: one page is a picture, and several are a volume."""

import itertools
import struct
from pathlib import Path

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from tumorboard.errors import ScanError
from tumorboard.scans import limits
from tumorboard.scans.failures import CUT_OFF, silence
from tumorboard.scans.formats import Decoded
from tumorboard.scans.formats.picture import upright
from tumorboard.scans.geometry import known_spacing
from tumorboard.scans.scan import Grid

silence("tifffile")

_MILLIMETRES = {"mm": 1.0, "cm": 10.0, "um": 0.001, "micron": 0.001}
_BEST_RATIO: dict[int, int] = {
    COMPRESSION.NONE: 1,
    COMPRESSION.PACKBITS: 64,
    COMPRESSION.ADOBE_DEFLATE: limits.DEFLATE_RATIO,
    COMPRESSION.DEFLATE: limits.DEFLATE_RATIO,
    COMPRESSION.LZW: 2048,
    COMPRESSION.JPEG: 4 * limits.JPEG_PIXELS_PER_BYTE,
}
_ANY_RATIO = 50_000


def read(path: Path, as_mask: bool) -> Decoded:
    # Page by page: tifffile's series would follow OME metadata into other files.
    with path.open("rb") as file, tifffile.TiffFile(file) as tiff:
        pages = _checked_pages(tiff)
        imagej = tiff.imagej_metadata or {}
        stack = np.stack([_pixels(page, as_mask) for page in pages], axis=1)
        stack = upright(stack, pages[0].tags.valueof("Orientation", 1))
        spacing = _spacing(pages[0], imagej)
        colour = pages[0].photometric != PHOTOMETRIC.MINISBLACK or len(stack) <= 4
    limits.check_holds(imagej.get("images", 1), len(pages))
    if (channels := imagej.get("channels", 1)) > 1 and len(stack) == 1:
        stack, colour = stack[0].reshape(-1, channels, *stack.shape[2:]).swapaxes(0, 1), False
    array = stack.transpose(0, 3, 2, 1)  # columns first, like every other volume
    if array.shape[-1] == 1:
        picture = stack[:, 0]
        in_plane = known_spacing(spacing[1::-1])
        return Decoded(picture, Grid(picture.shape[1:], in_plane), colour)
    return Decoded(array, Grid(array.shape[1:], known_spacing(spacing)), colour)


def _checked_pages(tiff: tifffile.TiffFile) -> list[tifffile.TiffPage]:
    listed = [page.aspage() for page in itertools.islice(tiff.pages, limits.MAX_SLICES + 1)]
    pages = [page for page in listed if not (page.is_reduced or page.is_mask)] or listed[:1]
    first = pages[0]
    limits.check_slices(first.imagelength, first.imagewidth, len(listed))
    if any((page.shape, page.dtype) != (first.shape, first.dtype) for page in pages):
        raise ScanError("its pages differ in size or type. Save each as a file of its own.")
    if first.dtype is None or first.dtype.kind == "c" or first.imagedepth > 1:
        raise ScanError("its pages are not plain 2D images. Save it as an ordinary TIFF.")
    is_palette = first.photometric == PHOTOMETRIC.PALETTE
    limits.check_size((len(pages), *first.shape), 3 if is_palette else first.dtype.itemsize)

    file = tiff.filehandle
    for page in pages:
        limits.check_size(page.chunks, first.dtype.itemsize)
        pieces = list(zip(page.dataoffsets, page.databytecounts, strict=True))
        limits.check_holds(max(offset + size for offset, size in pieces), file.size)
        limits.check_holds(int(np.prod(page.chunked)), sum(size > 0 for _, size in pieces))
        ratio = _BEST_RATIO.get(page.compression, _ANY_RATIO)
        limits.check_holds(page.size * page.bitspersample // 8, ratio * sum(page.databytecounts))
    # tifffile ends the list of pages quietly where the chain points past the end of the file.
    file.seek(listed[-1].offset)
    (tags,) = struct.unpack(tiff.tiff.tagnoformat, file.read(tiff.tiff.tagnosize))
    file.seek(tags * tiff.tiff.tagsize, 1)
    if file.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
        raise ScanError(CUT_OFF)
    return pages


def _pixels(page: tifffile.TiffPage, as_mask: bool) -> np.ndarray:
    """(samples, rows, columns)."""
    planes = page.asarray(maxworkers=1).reshape(page.shaped)[:, 0]
    pixels = np.moveaxis(planes, -1, 0).reshape(-1, page.imagelength, page.imagewidth)
    if page.photometric == PHOTOMETRIC.PALETTE:
        if as_mask or page.colormap is None:
            return pixels.astype(np.uint16)
        colours = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
        return colours.astype(np.uint8)[:, pixels[0].astype(np.uint16)]
    is_jpeg_colour = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    if page.photometric > PHOTOMETRIC.RGB and not is_jpeg_colour:
        raise ScanError("its colours are neither grey nor RGB. Save it as one of those.")
    white = 2**page.bitspersample - 1
    if pixels.dtype == bool:
        pixels, white = pixels * np.uint8(255), 255
    if page.photometric == PHOTOMETRIC.MINISWHITE and not as_mask:
        return white - pixels if pixels.dtype.kind == "u" else -pixels
    return pixels


def _spacing(page: tifffile.TiffPage, imagej: dict[str, object]) -> list[float]:
    """Only ImageJ's calibration counts: a plain TIFF's resolution is for the printer."""
    to_mm = _MILLIMETRES.get(str(imagej.get("unit")), 0.0)
    in_plane = [to_mm / per_unit if per_unit else 0.0 for per_unit in page.resolution]
    if page.tags.valueof("Orientation", 1) > 4:
        in_plane.reverse()
    return [*in_plane, to_mm * float(str(imagej.get("spacing", 0)))]
