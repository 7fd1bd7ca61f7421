"""NIfTI 1 and 2, plain or gzipped, and Analyze 7.5, from which they grew."""

import gzip
import io
import math
from contextlib import ExitStack
from pathlib import Path

import nibabel
import numpy as np

from tumorboard.errors import LimitError, ScanError
from tumorboard.scans import limits
from tumorboard.scans.failures import CUT_OFF, silence
from tumorboard.scans.formats import Decoded
from tumorboard.scans.formats.detached import image_of
from tumorboard.scans.geometry import (
    LPS_TO_RAS,
    is_invertible,
    known_spacing,
    placed_grid,
)
from tumorboard.scans.scan import Grid

silence("nibabel")

_GZIP = b"\x1f\x8b"
_MILLIMETRES_BY_UNIT_CODE = {1: 1000.0, 3: 0.001}
_GEOMETRY_FIELDS = (
    "pixdim", "xyzt_units", "qform_code", "sform_code", "quatern_b", "quatern_c", "quatern_d",
    "qoffset_x", "qoffset_y", "qoffset_z", "srow_x", "srow_y", "srow_z",
)  # fmt: skip


def read(path: Path, as_mask: bool) -> Decoded:
    with ExitStack() as files:
        stream = files.enter_context(_opened(path))
        header = _read_header(stream)
        offset = header.get_data_offset()
        if isinstance(header, nibabel.Nifti1Header) and header["magic"] == header.single_magic:
            offset = max(offset, header.single_vox_offset)
        else:
            image = image_of(path)
            stream = files.enter_context(
                _opened(image) if image.suffix == ".gz" else image.open("rb")
            )
        shape, dtype = header.get_data_shape(), header.get_data_dtype()
        if dtype.kind == "c" or sum(length > 1 for length in shape[3:]) > 1:
            raise ScanError("it holds complex or 5D data. Save one volume of real numbers.")
        slope, intercept = header.get_slope_inter()
        scaled = slope is not None and (slope, intercept or 0) != (1, 0) and not dtype.names
        limits.check_size(shape, 4 if scaled else 1)
        stream.seek(offset)
        content = _read_exactly(stream, limits.check_size(shape, dtype.itemsize))
        # Reading on to the end is what makes gzip verify its checksum.
        if len(stream.read(limits.MAX_HEADER_BYTES)) == limits.MAX_HEADER_BYTES:
            raise LimitError("it expands far past the size in its header. Export it again.")

    grid = _grid(header)
    if dtype.names:
        colours = np.frombuffer(content, np.uint8).reshape(-1, *grid.shape, order="F")
        return Decoded(colours, grid, colour=True)
    array = np.frombuffer(content, dtype).reshape(*grid.shape, math.prod(shape[3:]), order="F")
    if scaled:
        array = array.astype(np.float32)
        array *= slope
        array += intercept or 0
    return Decoded(np.moveaxis(array, -1, 0), grid)


def encode(mask: np.ndarray, grid: Grid) -> bytes:
    """A gzipped mask on a volume's grid."""
    if isinstance(grid.header, nibabel.Nifti1Header):
        image = _image_like(mask, grid.header)
    elif grid.affine is not None:
        image = _new_image(mask, grid.affine, "mm")
    else:  # where ITK's viewers put a volume that has no position
        affine = LPS_TO_RAS @ np.diag([*(grid.spacing or (1, 1, 1)), 1])
        image = _new_image(mask, affine, "mm" if grid.spacing else "unknown")
    image.header.set_intent("label")
    return gzip.compress(image.to_bytes(), compresslevel=3, mtime=0)


def _new_image(mask: np.ndarray, affine: np.ndarray, unit: str) -> nibabel.Nifti1Image:
    image = nibabel.Nifti1Image(mask, affine)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units(unit)
    return image


def _image_like(mask: np.ndarray, source: nibabel.Nifti1Header) -> nibabel.Nifti1Image:
    is_nifti2 = isinstance(source, nibabel.Nifti2Header)
    image_class = nibabel.Nifti2Image if is_nifti2 else nibabel.Nifti1Image
    image = image_class(mask.reshape(source.get_data_shape()[:3]), None)
    for field in _GEOMETRY_FIELDS:  # and no free text, which may name the patient
        image.header[field] = source[field]
    return image


def _opened(path: Path) -> io.BufferedIOBase:
    with path.open("rb") as file:
        is_gzipped = file.read(2) == _GZIP
    return gzip.GzipFile(path) if is_gzipped else path.open("rb")


def _read_header(stream: io.BufferedIOBase) -> nibabel.AnalyzeHeader:
    start = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    short = start[: nibabel.Nifti1Header.sizeof_hdr]
    header: nibabel.AnalyzeHeader
    if start[344:348] in (b"n+1\0", b"ni1\0"):
        header = nibabel.Nifti1Header(short, check=False)
    elif start[4:8] in (b"n+2\0", b"ni2\0"):
        header = nibabel.Nifti2Header(start, check=False)
    elif nibabel.Spm2AnalyzeHeader.may_contain_header(start):
        header = nibabel.Spm2AnalyzeHeader(short, check=False)
    elif start.startswith(_GZIP):
        raise ScanError("it was gzipped twice. Unpack it once with gunzip, and name it .nii.gz.")
    elif len(start) < nibabel.Nifti1Header.sizeof_hdr:
        raise ScanError(CUT_OFF)
    else:
        raise ScanError("it is gzipped, and is not NIfTI. Unpack it with gunzip.")
    if header.get_data_offset() > limits.MAX_HEADER_BYTES:
        raise LimitError("its header is past the size limit. Save it without extensions.")
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1  # the standard reads 0 as 1
    header["pixdim"][1:] = np.abs(header["pixdim"][1:])
    return header


def _read_exactly(stream: io.BufferedIOBase, size: int) -> bytearray:
    """Grows with the data that is really there, where nibabel would trust the header."""
    content = bytearray()
    while len(content) < size:
        if not (chunk := stream.read(min(size - len(content), 4 * limits.MIB))):
            raise ScanError(CUT_OFF)
        content += chunk
    return content


def _grid(header: nibabel.AnalyzeHeader) -> Grid:
    shape = (*map(int, header.get_data_shape()), 1, 1)[:3]
    if not isinstance(header, nibabel.Nifti1Header):  # Analyze does not say which side is left
        return Grid(shape, known_spacing(header["pixdim"][1:4]))
    to_mm = _MILLIMETRES_BY_UNIT_CODE.get(int(header["xyzt_units"]) % 8, 1.0)
    if header["sform_code"] > 0 and is_invertible(header.get_sform()):
        affine = header.get_sform()
    elif header["qform_code"] > 0:
        affine = header.get_qform()
    else:
        return Grid(shape, known_spacing(header["pixdim"][1:4] * to_mm), header=header)
    return placed_grid(shape, np.diag([to_mm, to_mm, to_mm, 1]) @ affine, header)
