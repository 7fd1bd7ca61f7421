"""Pictures and heat maps, as replies and files hold them."""

import base64
from collections.abc import Mapping
from dataclasses import replace

import cv2
import numpy as np

from tumorboard.inference.prediction import Prediction
from tumorboard.scans import encode_mask
from tumorboard.scans.formats.dicom_header import DicomHeader


def data_url(picture: np.ndarray, kind: str = "png") -> str:
    content = cv2.imencode(f".{kind}", picture)[1].tobytes()
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def heat_maps(prediction: Prediction) -> dict[str, np.ndarray]:
    maps = {"uncertainty": prediction.uncertainty_map, "grad_cam": prediction.grad_cam}
    return {name: heat for name, heat in maps.items() if heat is not None}


def heat_files(prediction: Prediction) -> Mapping[str, tuple[str, bytes]]:
    """By name, the suffix and the content: values from 0 to 255 on the scan's own grid."""
    grid = prediction.grid
    assert grid
    plain = replace(grid, header=None) if isinstance(grid.header, DicomHeader) else grid
    return {
        name: next(iter(encode_mask((255 * heat).round().astype(np.uint8), plain, {}).items()))
        for name, heat in heat_maps(prediction).items()
    }
