"""Scans with masks and heat maps drawn over them."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np

from tumorboard.inference.prediction import Prediction
from tumorboard.preprocess.pictures import as_grey_bytes
from tumorboard.scans import encode_mask
from tumorboard.scans.formats.dicom_header import DicomHeader
from tumorboard.scans.orientation import Orientation
from tumorboard.scans.scan import Grid, Scan

_LONGEST_SIDE = 384
_MOST_SLICES = 96
# Blue, green, red; told apart under the common kinds of colour blindness.
_COLOURS = np.array([(0, 159, 230), (233, 180, 86), (115, 158, 0), (167, 121, 204), (66, 228, 240)])


def grey_of(scan: Scan) -> np.ndarray:
    return as_grey_bytes(scan.array)


def as_slices(values: np.ndarray, grid: Grid) -> np.ndarray:
    """(slices, rows, columns). A volume is cut axially, with the patient's left on the right."""
    if values.ndim == 2:
        return values[None]
    return Orientation.of(grid).apply(values[None])[0][::-1, ::-1].T


def _shown_size(grid: Grid) -> tuple[int, int]:
    extent = np.multiply(grid.shape, grid.spacing or 1.0)
    across, down = extent[::-1] if len(extent) == 2 else extent[[*Orientation.of(grid).order[:2]]]
    scale = _LONGEST_SIDE / max(across, down)
    return max(1, round(across * scale)), max(1, round(down * scale))


def data_url(picture: np.ndarray, kind: str = "png") -> str:
    content = cv2.imencode(f".{kind}", picture)[1].tobytes()
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _mask_layer(mask: np.ndarray, size: tuple[int, int], labels: Sequence[int]) -> np.ndarray:
    mask = cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)
    edge = cv2.erode(mask, np.ones((3, 3), np.uint8)) != mask
    colours = _COLOURS[np.searchsorted(labels, mask) % len(_COLOURS)]
    return np.dstack([colours, np.where(edge, 255, 70) * (mask > 0)]).astype(np.uint8)


def _heat_layer(heat: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    levels = (255 * cv2.resize(heat.astype(np.float32), size).clip(0, 1)).astype(np.uint8)
    return np.dstack([cv2.applyColorMap(levels, cv2.COLORMAP_PLASMA), (0.7 * levels).astype("u1")])


def _labels(prediction: Prediction) -> list[int]:
    return sorted(value for value in prediction.mask_labels or {} if value)


def layers(grey: np.ndarray, prediction: Prediction) -> dict[str, object]:
    """For the web page: each layer's picture on each slice, and the slice to open at."""
    grid = prediction.grid
    assert grid
    size, scan = _shown_size(grid), as_slices(grey, grid)
    shown = np.linspace(0, len(scan) - 1, min(len(scan), _MOST_SLICES)).round().astype(int)
    view: dict[str, object] = {"start": len(shown) // 2}
    view["scan"] = [data_url(cv2.resize(scan[number], size), "jpeg") for number in shown]
    if prediction.mask is not None:
        masks = as_slices(prediction.mask, grid)[shown]
        view["mask"] = [data_url(_mask_layer(one, size, _labels(prediction))) for one in masks]
        view["start"] = int((masks > 0).sum((1, 2)).argmax()) if masks.any() else view["start"]
    for name, heat in heat_maps(prediction).items():
        view[name] = [data_url(_heat_layer(one, size)) for one in as_slices(heat, grid)[shown]]
    return view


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
