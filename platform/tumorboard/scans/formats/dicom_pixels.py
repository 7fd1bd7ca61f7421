"""Decoding DICOM pixel data, and turning stored values into real ones."""

import io
import struct
from collections.abc import Sequence
from itertools import islice

import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.pixels import apply_color_lut, iter_pixels

from tumorboard.errors import ScanError
from tumorboard.scans import limits
from tumorboard.scans.failures import CUT_OFF
from tumorboard.scans.formats.dicom_codec import PLUGIN, SYNTAXES
from tumorboard.scans.formats.dicom_frames import Frame, frame_count

_RLE_RATIO = 64
_END_OF_IMAGE = b"\xff\xd9"
_START_OF_FRAME = {0xC0, 0xC1, 0xC2, 0xC3, 0xF7}  # the last is JPEG-LS
_JPEG_2000_SIZE = b"\xff\x4f\xff\x51"


def decode_frames(dataset: Dataset, files_in_series: int, as_mask: bool) -> list[np.ndarray]:
    """The stored values of each frame, as (samples, rows, columns)."""
    count = frame_count(dataset)
    is_palette = dataset.get("PhotometricInterpretation") == "PALETTE COLOR" and not as_mask
    samples = (3,) if is_palette or dataset.get("SamplesPerPixel", 1) > 1 else ()
    limits.check_slices(dataset.Rows, dataset.Columns, count * files_in_series)
    limits.check_size(
        (dataset.Columns, dataset.Rows, count * files_in_series, *samples),
        max(dataset.BitsAllocated // 8, 1),
    )
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in (*uid.UncompressedTransferSyntaxes, uid.RLELossless, *SYNTAXES):
        raise ScanError("its kind of compression is not supported. Export it uncompressed.")
    if syntax.is_compressed:
        for encoded in generate_frames(dataset.PixelData, number_of_frames=count):
            _check_encoded_frame(encoded, dataset)
    plugin = {uid.RLELossless: "pydicom"}.get(syntax, PLUGIN) if syntax.is_compressed else ""
    if dataset.BitsAllocated == 1 and not syntax.is_compressed:
        # A frame need not end on a byte, which pydicom's reading by frame gets wrong.
        bits = np.unpackbits(np.frombuffer(dataset.PixelData, np.uint8), bitorder="little")
        limits.check_holds(size := count * dataset.Rows * dataset.Columns, bits.size)
        frames = list(bits[:size].reshape(count, dataset.Rows, dataset.Columns))
    else:
        frames = list(islice(iter_pixels(dataset, decoding_plugin=plugin), count))
    limits.check_holds(count, len(frames))
    if is_palette:
        frames = [apply_color_lut(frame, dataset)[..., :3] for frame in frames]
    return [np.moveaxis(np.atleast_3d(frame), -1, 0) for frame in frames]


def real_values(
    pixels: Sequence[np.ndarray], frames: Sequence[Frame], dataset: Dataset, as_mask: bool
) -> np.ndarray:
    """(samples, slices, rows, columns), with each slice rescaled and with bright meaning high."""
    scalings = {(frame.slope, frame.intercept) for frame in frames}
    if scalings == {(1, 0)}:
        stack = np.stack(pixels, axis=1)
    else:
        stack = np.stack(pixels, axis=1, dtype=np.float32)
        stack *= np.array([frame.slope for frame in frames], np.float32)[:, None, None]
        stack += np.array([frame.intercept for frame in frames], np.float32)[:, None, None]
    if dataset.get("PhotometricInterpretation") == "MONOCHROME1" and not as_mask:
        # One mirror for the whole series, about the middle of the range that can be stored.
        ends = -1 if dataset.PixelRepresentation else 2**dataset.BitsStored - 1
        mirror = max(slope * ends + 2 * intercept for slope, intercept in scalings)
        np.subtract(stack.dtype.type(mirror), stack, out=stack)
    return stack


def _check_encoded_frame(encoded: bytes, dataset: Dataset) -> None:
    """Decoders size their output by the frame's own header, and make up what is cut off."""
    syntax = dataset.file_meta.TransferSyntaxUID
    pixels = dataset.Rows * dataset.Columns
    if syntax == uid.RLELossless:
        limits.check_holds(pixels * dataset.BitsAllocated // 8, _RLE_RATIO * len(encoded))
        return
    if _END_OF_IMAGE not in encoded[-16:] and not encoded.rstrip(b"\0").endswith(_END_OF_IMAGE):
        raise ScanError(CUT_OFF)
    if syntax in uid.JPEGTransferSyntaxes:
        limits.check_holds(pixels, limits.JPEG_PIXELS_PER_BYTE * len(encoded))
    size = _jpeg_2000_size if syntax in uid.JPEG2000TransferSyntaxes else _jpeg_size
    if size(encoded) != (dataset.Rows, dataset.Columns, dataset.SamplesPerPixel):
        raise ScanError("its compressed image is not the size in its header. Export it again.")


def _jpeg_size(encoded: bytes) -> tuple[int, ...]:
    stream = io.BytesIO(encoded)
    stream.seek(2)
    while True:
        _, marker, length = struct.unpack(">BBH", stream.read(4))
        if marker in _START_OF_FRAME:
            return struct.unpack(">xHHB", stream.read(6))
        stream.seek(max(length - 2, 0), io.SEEK_CUR)


def _jpeg_2000_size(encoded: bytes) -> tuple[int, ...]:
    start = encoded.index(_JPEG_2000_SIZE)
    right, bottom, left, top, samples = struct.unpack_from(">8x4I16xH", encoded, start)
    return bottom - top, right - left, samples
