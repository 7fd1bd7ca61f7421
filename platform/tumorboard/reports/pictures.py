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
_TRUTH_COLOUR = (120, 255, 120)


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


def _over(picture: np.ndarray, layer: np.ndarray) -> np.ndarray:
    cover = layer[..., 3:] / 255
    return (picture * (1 - cover) + layer[..., :3] * cover).astype(np.uint8)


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


def case_picture(scan: Scan, prediction: Prediction, truth: np.ndarray | None) -> str:
    """With a true mask, the slice where the answer is most wrong; without, the Grad-CAM."""
    grid, size = scan.grid, _shown_size(scan.grid)
    grey = as_slices(grey_of(scan), grid)
    if truth is not None and prediction.mask is not None:
        masks, real = as_slices(prediction.mask, grid), as_slices(np.max(truth, 0), grid)
        number = int(((masks > 0) ^ real).sum((1, 2)).argmax())
        layer = _mask_layer(masks[number], size, _labels(prediction))
        outline = _mask_layer(real[number].astype(np.uint8), size, [1])[..., 3] == 255
        layer[outline] = (*_TRUTH_COLOUR, 255)
    else:
        heat = np.zeros(grid.shape) if prediction.grad_cam is None else prediction.grad_cam
        number = int(as_slices(heat, grid).sum((1, 2)).argmax()) if heat.any() else len(grey) // 2
        layer = _heat_layer(as_slices(heat, grid)[number], size)
    return data_url(_over(cv2.resize(grey[number], size)[..., None], layer), "jpeg")
