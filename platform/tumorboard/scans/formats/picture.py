"""PNG, JPEG and BMP."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from tumorboard.errors import LimitError, ScanError
from tumorboard.scans import limits
from tumorboard.scans.failures import CUT_OFF, silence
from tumorboard.scans.formats import Decoded
from tumorboard.scans.scan import Grid

silence("PIL", "imagecodecs")

# Not `Image.open`, which applies a size limit of its own and may pick any other decoder.
_OPENERS: dict[bytes, Callable[[BinaryIO], Image.Image]] = {
    b"\x89P": PngImageFile,
    b"\xff\xd8": JpegImageFile,
    b"BM": BmpImageFile,
}
_END_OF_JPEG = b"\xff\xd9"
_BMP_PIXELS_PER_BYTE = 128  # with run-length coding


def read(path: Path, as_mask: bool) -> Decoded:
    with path.open("rb") as file:
        try:
            image = _OPENERS[file.peek(2)[:2]](file)
        except Image.DecompressionBombError:  # Pillow's own limit, which is above ours
            raise LimitError(
                f"it is past the limit of {limits.MAX_SLICE_PIXELS:,} pixels. Downsample it."
            ) from None
        limits.check_slices(image.height, image.width)
        limits.check_file(path)
        # The PNG class's own method would decode the pixels to look behind them.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        if image.format == "PNG":
            pixels = _png_pixels(path, image, as_mask)
        else:
            ratio = limits.JPEG_PIXELS_PER_BYTE if image.format == "JPEG" else _BMP_PIXELS_PER_BYTE
            limits.check_holds(image.height * image.width, ratio * path.stat().st_size)
            # An interrupted copy may be padded with zeros, which decode without complaint.
            if image.format == "JPEG" and _END_OF_JPEG not in file.read():
                raise ScanError(CUT_OFF)
            pixels = _pillow_pixels(image, as_mask)
    array = upright(np.moveaxis(np.atleast_3d(pixels), -1, 0), orientation)
    return Decoded(array, Grid(array.shape[1:]), colour=True)


def upright(array: np.ndarray, orientation: int) -> np.ndarray:
    """Applies an EXIF or TIFF orientation to the last two axes."""
    if orientation in (5, 6, 7, 8):
        array = array.swapaxes(-1, -2)
    if orientation in (2, 3, 6, 7):
        array = array[..., ::-1]
    if orientation in (3, 4, 7, 8):
        array = array[..., ::-1, :]
    return array


def _pillow_pixels(image: Image.Image, as_mask: bool) -> np.ndarray:
    if image.mode == "1":
        image = image.convert("L")
    elif image.mode not in ("L", "RGB", "RGBA") and not (as_mask and image.mode == "P"):
        image = image.convert("RGB")
    return np.array(image)


def _png_pixels(path: Path, image: Image.Image, as_mask: bool) -> np.ndarray:
    """Pillow drops half the bits of 16-bit colour and pads missing rows; libpng does neither."""
    import imagecodecs

    content = path.read_bytes()
    bits_per_pixel = content[24] * len(image.getbands())
    promised = image.height * image.width * bits_per_pixel // 8
    limits.check_holds(promised, limits.DEFLATE_RATIO * len(content))
    pixels = imagecodecs.png_decode(content)
    if as_mask and image.mode == "P":
        return np.array(PngImageFile(io.BytesIO(content)))
    return pixels
