"""Writing a mask in the formats that suit its scan."""

import io
from collections.abc import Mapping

import numpy as np

from tumorboard.scans.formats import NIFTI
from tumorboard.scans.formats.dicom_header import DicomHeader
from tumorboard.scans.geometry import as_stored
from tumorboard.scans.scan import Grid


def encode_mask(mask: np.ndarray, grid: Grid, label_names: Mapping[int, str]) -> dict[str, bytes]:
    """The files of a mask, as suffix to content, with the primary one first."""
    if mask.shape != grid.shape:
        raise ValueError(f"a mask of shape {mask.shape} is not on a grid of shape {grid.shape}")
    labels = {value: name for value, name in sorted(label_names.items()) if value != 0}
    mask = mask.astype(np.uint8 if max(labels, default=1) <= 255 else np.uint16, copy=False)
    files = {}
    if mask.ndim == 2:
        files[".png"] = _png((mask > 0) * np.uint8(255) if len(labels) == 1 else mask)
    if mask.ndim == 3 or grid.stored:
        files[".nii.gz"] = NIFTI.module.encode(*as_stored(mask, grid))
    # The frames of a SEG are told apart by their positions.
    if isinstance(grid.header, DicomHeader) and (mask.ndim == 2 or grid.affine is not None):
        from tumorboard.scans.formats import dicom_seg

        files[".seg.dcm"] = dicom_seg.encode(mask, grid, labels)
    return files


def _png(mask: np.ndarray) -> bytes:
    from PIL import Image

    content = io.BytesIO()
    Image.fromarray(mask).save(content, "PNG")
    return content.getvalue()
