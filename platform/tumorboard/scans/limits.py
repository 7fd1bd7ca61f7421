"""The most that a file may expand to. Readers check these on headers, before decoding."""

import math
from collections.abc import Sequence
from pathlib import Path

from tumorboard.errors import LimitError, ScanError
from tumorboard.scans.failures import CUT_OFF

MIB = 2**20
GIB = 2**30

MAX_VOXELS = 400_000_000  # over all channels; a 512 x 512 x 1000 CT has 262 million
MAX_DECODED_BYTES = 2 * GIB
MAX_SLICE_PIXELS = 8192 * 8192
MAX_SLICES = 20_000
MAX_CHANNELS = 16
MAX_HEADER_BYTES = 16 * MIB
MAX_MATLAB_BYTES = 256 * MIB
MAX_DEFLATED_DICOM_BYTES = 256 * MIB

MAX_ZIP_MEMBERS = 500_000
MAX_ZIP_BYTES = 64 * GIB
MAX_ZIP_RATIO = 100
ZIP_BYTES_AT_ANY_RATIO = 512 * MIB
MAX_ZIP_DEPTH = 3

DEFLATE_RATIO = 1032  # the best that deflate can do, on a run of one byte
JPEG_PIXELS_PER_BYTE = 512  # an 8 x 8 block takes at least one bit


def describe_shape(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def check_size(shape: Sequence[int], bytes_per_voxel: int) -> int:
    """The bytes that an array would take, provided that it is within the limits."""
    if min(shape, default=0) < 1:
        raise ScanError("its header gives it no voxels. Export it again.")
    voxels = math.prod(map(int, shape))
    if voxels > MAX_VOXELS:
        raise LimitError(
            f"{describe_shape(shape)} is past the limit of {MAX_VOXELS:,} voxels. "
            "Crop or downsample it."
        )
    if voxels * bytes_per_voxel > MAX_DECODED_BYTES:
        raise LimitError(
            f"it decodes to {voxels * bytes_per_voxel // MIB:,} MiB, past the limit of "
            f"{MAX_DECODED_BYTES // MIB:,} MiB. Crop it, or store it in a smaller number type."
        )
    return voxels * bytes_per_voxel


def check_file(path: Path) -> None:
    """For a file that is about to be read into memory whole."""
    if path.stat().st_size > MAX_DECODED_BYTES:
        raise LimitError(f"it is past the limit of {MAX_DECODED_BYTES // MIB:,} MiB. Crop it.")


def check_slices(rows: int, columns: int, count: int = 1) -> None:
    if rows * columns > MAX_SLICE_PIXELS:
        raise LimitError(
            f"{rows} x {columns} is past the limit of {MAX_SLICE_PIXELS:,} pixels in a slice. "
            "Crop or downsample it."
        )
    if count > MAX_SLICES:
        raise LimitError(f"it is past the limit of {MAX_SLICES:,} slices. Split it.")


def check_holds(promised: int, most_possible: int) -> None:
    """Refuses a header that promises more than its file can hold, before memory is taken."""
    if promised > most_possible:
        raise ScanError(CUT_OFF)
