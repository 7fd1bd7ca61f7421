"""DICOM images: single files, multi-frame files and series."""

import io
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.filereader import read_dataset, read_preamble

from tumorboard.errors import ScanError
from tumorboard.scans import limits
from tumorboard.scans.failures import COPY_AGAIN, blamed_on, decoding, silence
from tumorboard.scans.formats import Decoded
from tumorboard.scans.formats.dicom_frames import Frame, frames_of, stack_frames
from tumorboard.scans.formats.dicom_header import DicomHeader
from tumorboard.scans.formats.dicom_pixels import decode_frames, real_values
from tumorboard.scans.inflate import RAW_DEFLATE, inflated_size
from tumorboard.scans.scan import Grid

silence("pydicom")

_FIRST_BULK_GROUP = 0x5400  # waveforms, overlays and pixels follow


def read(path: Path, as_mask: bool) -> Decoded:
    return read_series([path], as_mask)


def read_series(files: Sequence[Path], as_mask: bool = False) -> Decoded:
    instances: list[Dataset] = []
    frames: list[Frame] = []
    pixels: list[np.ndarray] = []
    file_at: dict[tuple[float, ...], tuple[Path, int]] = {}
    for path in files:
        with blamed_on(path.name) if len(files) > 1 else nullcontext(), decoding("DICOM"):
            dataset = read_file(path)
            _check_is_scan(dataset, instances[0] if instances else dataset)
            own_pixels = decode_frames(dataset, files_in_series=len(files), as_mask=as_mask)
            own_frames = frames_of(dataset)
            if len(own_frames) == 1 and (position := own_frames[0].position) is not None:
                other, index = file_at.setdefault(tuple(position.round(3)), (path, len(frames)))
                if index < len(frames):
                    _check_is_copy(
                        own_frames[0], own_pixels[0], frames[index], pixels[index], other
                    )
                    continue
            pixels += own_pixels
            frames += own_frames
            instances.append(_without_bulk(dataset))

    order, grid = stack_frames(frames)
    header = DicomHeader(tuple(instances), tuple(order))
    first = instances[0]
    stack = real_values([pixels[i] for i in order], [frames[i] for i in order], first, as_mask)
    colour = len(stack) == 3
    modality = str(first.Modality) if first.get("Modality") in ("CT", "MR") else None
    copies = len(files) - len(instances)
    repairs = (f"{copies:,} repeated slice(s) were left out.",) if copies else ()
    if len(frames) > 1:
        grid = Grid(grid.shape, grid.spacing, grid.affine, header)
        return Decoded(stack.transpose(0, 3, 2, 1), grid, colour, modality, repairs)
    slice_affine = None if grid.affine is None else grid.affine[:, [1, 0, 2, 3]]
    grid = Grid(stack.shape[2:], frames[0].spacing, None, header, slice_affine)
    return Decoded(stack[:, 0], grid, colour, modality, repairs)


def read_tags(path: Path, keywords: list[str]) -> Dataset:
    with path.open("rb") as file:
        _check_deflated(file)
        return pydicom.dcmread(file, force=True, stop_before_pixels=True, specific_tags=keywords)


def referenced_series(path: Path) -> set[str]:
    """The UIDs of the series on which a SEG or an RTSTRUCT was drawn."""
    tags = read_tags(path, ["ReferencedSeriesSequence", "ReferencedFrameOfReferenceSequence"])
    return {str(one.value) for one in tags.iterall() if one.keyword == "SeriesInstanceUID"}


def read_file(path: Path) -> Dataset:
    limits.check_file(path)
    # From memory, where an element that claims gigabytes gets only the bytes that are there.
    content = io.BytesIO(path.read_bytes())
    _check_deflated(content)
    dataset = pydicom.dcmread(content, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = {
            (True, True): uid.ImplicitVRLittleEndian,
            (False, True): uid.ExplicitVRLittleEndian,
            (False, False): uid.ExplicitVRBigEndian,
        }[bool(dataset.original_encoding[0]), bool(dataset.original_encoding[1])]
    return dataset


def _check_deflated(file: BinaryIO) -> None:
    """pydicom inflates a deflated data set whole, even to read one tag."""
    read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag >> 16 not in (0, 2))
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        inflated_size(file, limits.MAX_DEFLATED_DICOM_BYTES, RAW_DEFLATE)
    file.seek(0)


def _check_is_scan(dataset: Dataset, first: Dataset) -> None:
    if dataset.get("Modality") in ("SEG", "RTSTRUCT"):
        raise ScanError("it is a DICOM segmentation, not a scan. Give the series it was drawn on.")
    if not any(f"{kind}PixelData" in dataset for kind in ("", "Float", "DoubleFloat")):
        raise ScanError(f"it holds no image, or is cut off before the end of one. {COPY_AGAIN}")
    if "MOSAIC" in (dataset.get("ImageType") or ()):
        raise ScanError("it is a mosaic of slices. Convert it to NIfTI with dcm2niix.")
    for keyword in ("SeriesInstanceUID", "Rows", "Columns", "PhotometricInterpretation"):
        if dataset.get(keyword) != first.get(keyword):
            raise ScanError(f"its {keyword} is unlike the other slices'. Give one series only.")


def _check_is_copy(
    frame: Frame, pixels: np.ndarray, first: Frame, first_pixels: np.ndarray, first_file: Path
) -> None:
    same_scale = (frame.slope, frame.intercept) == (first.slope, first.intercept)
    if not (same_scale and np.array_equal(pixels, first_pixels)):
        raise ScanError(
            f"it lies where {first_file.name} does but has other pixels, as in a repeated, "
            "diffusion or time series. Keep one slice at each position."
        )


def _without_bulk(dataset: Dataset) -> Dataset:
    tags = [tag for tag in list(dataset.keys()) if not tag.is_private]
    kept = Dataset({tag: dataset.get_item(tag) for tag in tags if tag.group < _FIRST_BULK_GROUP})
    kept.file_meta = dataset.file_meta
    return kept
