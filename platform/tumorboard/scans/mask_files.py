"""Writing a mask in the formats that suit its scan."""

import io
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tumorboard.scans.failures import in_brief
from tumorboard.scans.formats import NIFTI
from tumorboard.scans.formats.dicom_header import DicomHeader
from tumorboard.scans.geometry import as_stored
from tumorboard.scans.provenance import Provenance
from tumorboard.scans.scan import Grid

SEG, RTSTRUCT = ".seg.dcm", ".rtstruct.dcm"


class EncodedMask(NamedTuple):
    files: dict[str, bytes]
    """Suffix to content, with the primary one first."""
    dicom_seg_problem: str | None = None
    """Why a DICOM scan has no SEG, report or RTSTRUCT among them."""


def encode_mask(mask: np.ndarray, grid: Grid, label_names: Mapping[int, str]) -> dict[str, bytes]:
    return encoded_mask(mask, grid, label_names).files


def encoded_mask(
    mask: np.ndarray,
    grid: Grid,
    label_names: Mapping[int, str],
    provenance: Provenance | None = None,
    rtstruct: bool = False,
) -> EncodedMask:
    if mask.shape != grid.shape:
        raise ValueError(f"a mask of shape {mask.shape} is not on a grid of shape {grid.shape}")
    labels = {value: name for value, name in sorted(label_names.items()) if value != 0}
    mask = mask.astype(np.uint8 if max(labels, default=1) <= 255 else np.uint16, copy=False)
    files = {}
    if mask.ndim == 2:
        is_binary = len(labels) == 1 and mask.dtype == np.uint8
        files[".png"] = _png((mask > 0) * np.uint8(255) if is_binary else mask)
    if mask.ndim == 3 or grid.stored:
        files[".nii.gz"] = NIFTI.module.encode(*as_stored(mask, grid))
    if not isinstance(grid.header, DicomHeader):
        return EncodedMask(files)
    if mask.ndim == 3 and grid.affine is None:
        return EncodedMask(files, "No DICOM SEG was written: the scan's frames have no positions.")
    if mask.ndim == 3:
        mask, grid = as_stored(mask, grid)
    provenance = provenance or Provenance()
    try:
        from tumorboard.scans.formats import dicom_rtstruct, dicom_seg

        files[SEG] = dicom_seg.encode(mask, grid, labels, provenance)
        if rtstruct:
            files[RTSTRUCT] = dicom_rtstruct.encode(mask, grid, labels, provenance)
    except Exception as error:
        kind = "RTSTRUCT" if SEG in files else "DICOM SEG"
        return EncodedMask(files, f"No {kind} was written: {in_brief(error)}")
    return EncodedMask(files)


def _png(mask: np.ndarray) -> bytes:
    from PIL import Image

    content = io.BytesIO()
    Image.fromarray(mask).save(content, "PNG")
    return content.getvalue()
