"""One scan as a picture: its true mask beside the predicted one, or its Grad-CAM."""

import io
from dataclasses import dataclass
from itertools import cycle

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tumorboard.scans.orientation import Orientation
from tumorboard.scans.scan import Grid, Scan
from tumorboard.scans.sequences import COLOUR, GREY
from tumorboard.tasks.reporting.reporter import Regions

COLOURS = ("#e69f00", "#56b4e9", "#cc79a7", "#009e73", "#f0e442", "#d55e00", "#0072b2")
"""Okabe and Ito's, which are told apart under the common kinds of colour blindness."""
_LONGEST_SIDE, _LINE, _TEXT = 360, 32, 23
_MOST_ZOOM = 3
_SURROUNDINGS = np.ones((15, 15), np.uint8)


@dataclass(frozen=True)
class CasePicture:
    image: Image.Image
    view: str
    """Which sequence and slice it shows, where there is a choice."""
    legend: dict[str, str]
    """Each region's colour."""
    explained: bool = False

    def jpeg(self) -> bytes:
        return _encoded(self.image)

    def jpeg_with_legend(self) -> bytes:
        """For a file that stands alone."""
        lines = [*self.legend.items(), *[(self.view, "white")] * bool(self.view)]
        width, height = self.image.size
        whole = self.image.crop((0, 0, width, height + _LINE * len(lines)))
        for number, (text, colour) in enumerate(lines):
            _write(whole, (6, height + _LINE * number + 3), text, colour)
        return _encoded(whole)


def mask_picture(scan: Scan, regions: Regions) -> CasePicture:
    """On the slice where the worst region is most wrong, and the sequence that shows it best."""
    predicted, truth = (
        np.array([_as_slices(one, scan.grid) for one in masks])
        for masks in (regions.predicted, regions.truth)
    )
    wrong = np.count_nonzero(predicted ^ truth, (2, 3))
    marked = np.count_nonzero(predicted, (2, 3)) + np.count_nonzero(truth, (2, 3))
    worst = int((wrong.sum(1) / marked.sum(1).clip(1)).argmax())
    number = _peak(wrong[worst], marked.sum(0))
    predicted, truth = predicted[:, number], truth[:, number]
    lesion = next((m for m in (truth[worst], truth.max(0)) if m.any()), predicted.max(0))
    planes = [_as_slices(channel, scan.grid)[number] for channel in scan.array]
    channel = int(np.argmax([_visibility(plane, lesion) for plane in planes]))

    legend, panels = dict(zip(regions.names, cycle(COLOURS))), {}
    size, grey = _shown_size(scan.grid), _grey(planes[channel])
    panels["Scan"], close = _resized(grey, size), _close_up((predicted | truth).max(0))
    for title, masks in (("Truth", truth), ("Prediction", predicted)):
        panels[title] = panel = _resized(grey[close], size)
        for mask, colour in zip(masks, legend.values(), strict=True):
            panel.paste(colour, mask=_outlined(mask[close], size))
    return CasePicture(_side_by_side(panels, scan.grid), _view(scan, channel, number), legend)


def heat_picture(scan: Scan, heat: np.ndarray | None) -> CasePicture:
    """On the slice with the most heat, and the sequence in which that part stands out most."""
    slices = _as_slices(np.zeros(scan.grid.shape) if heat is None else heat, scan.grid)
    number = _peak(slices.sum((1, 2)))
    planes = [_as_slices(channel, scan.grid)[number] for channel in scan.array]
    channel = int(np.argmax([_visibility(plane, slices[number] > 0.5) for plane in planes]))
    panels = {"Scan": (grey := _resized(_grey(planes[channel]), _shown_size(scan.grid)))}
    if heat is not None:
        levels = (255 * cv2.resize(slices[number].astype("f4"), grey.size).clip(0, 1)).astype("u1")
        colours = Image.fromarray(cv2.applyColorMap(levels, cv2.COLORMAP_PLASMA)[..., ::-1])
        cover = Image.fromarray((0.7 * levels).astype(np.uint8))
        panels["Grad-CAM"] = Image.composite(colours, grey, cover)
    return CasePicture(
        _side_by_side(panels, scan.grid), _view(scan, channel, number), {}, heat is not None
    )


def _as_slices(values: np.ndarray, grid: Grid) -> np.ndarray:
    """(slices, rows, columns). A volume is cut axially, with the patient's left on the right."""
    if values.ndim == 2:
        return values[None]
    return Orientation.of(grid).apply(values[None])[0][::-1, ::-1].T


def _peak(*by_slice: np.ndarray) -> int:
    """Of the first of these that is not all zero, else the middle slice."""
    return next((int(one.argmax()) for one in by_slice if one.any()), len(by_slice[0]) // 2)


def _visibility(plane: np.ndarray, lesion: np.ndarray) -> float:
    """How far the lesion's values are from those just round it, against the head's own spread."""
    # Without the background, from which a lesion at the brain's edge differs in every sequence.
    head, near = plane > plane.min(), cv2.dilate(lesion.astype(np.uint8), _SURROUNDINGS) > 0
    inside, outside = plane[lesion], plane[near & ~lesion & head]
    if not (inside.size and outside.size):
        return 0.0 if head.any() else -1.0
    low, high = np.quantile(plane[head], [0.25, 0.75])
    return float(abs(inside.mean(dtype=float) - outside.mean(dtype=float)) / max(high - low, 1e-9))


def _close_up(marked: np.ndarray) -> tuple[slice, ...]:
    """A part of the slice, of the same proportions, with all that is marked and a margin."""
    if not marked.any():
        return slice(None), slice(None)
    places, shape = np.argwhere(marked), np.array(marked.shape)
    low, high = places.min(0), places.max(0) + 1
    sides = np.ceil(shape * np.clip(1.3 * ((high - low) / shape).max(), 1 / _MOST_ZOOM, 1))
    starts = np.clip((low + high - sides) // 2, 0, shape - sides)
    return tuple(slice(int(at), int(at + side)) for at, side in zip(starts, sides, strict=True))


def _grey(plane: np.ndarray) -> np.ndarray:
    """Stretched over the head alone, as a background of zeros would wash it out."""
    head = plane[plane > plane.min()]
    low, high = np.quantile(head if head.size else plane, [0.002, 0.998])
    return (255 * ((plane - low) / max(high - low, 1e-9)).clip(0, 1)).astype(np.uint8)


def _resized(grey: np.ndarray, size: tuple[int, int]) -> Image.Image:
    return Image.fromarray(grey).resize(size).convert("RGB")


def _shown_size(grid: Grid) -> tuple[int, int]:
    extent = np.multiply(grid.shape, grid.spacing or 1.0)
    across, down = extent[::-1] if len(extent) == 2 else extent[[*Orientation.of(grid).order[:2]]]
    scale = _LONGEST_SIDE / max(across, down)
    return max(1, round(across * scale)), max(1, round(down * scale))


def _outlined(mask: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """As opacity: a solid edge and a faint inside. Shrinking loses no small part."""
    how = cv2.INTER_AREA if size[0] < mask.shape[1] else cv2.INTER_NEAREST_EXACT
    inside = (cv2.resize(mask.astype(np.float32), size, interpolation=how) > 0).astype(np.uint8)
    edge = cv2.erode(inside, np.ones((5, 5), np.uint8)) != inside
    return Image.fromarray((np.where(edge, 255, 45) * inside).astype(np.uint8))


def _side_by_side(panels: dict[str, Image.Image], grid: Grid) -> Image.Image:
    width, height = panels["Scan"].size
    whole = Image.new("RGB", (width * len(panels), height + _LINE))
    for place, (title, panel) in enumerate(panels.items()):
        whole.paste(panel, (width * place, _LINE))
        _write(whole, (width * place + 6, 4), title)
    if len(grid.shape) == 3 and grid.affine is not None:
        _write(whole, (4, _LINE + height // 2), "R")
        _write(whole, (width - _TEXT, _LINE + height // 2), "L")
    return whole


def _view(scan: Scan, channel: int, number: int) -> str:
    name = scan.channels[channel]
    named = "" if scan.channels == GREY else f"channel {name}" if name.isdigit() else name
    if scan.channels == COLOUR:
        named = "" if (scan.array[0] == scan.array[1]).all() else f"{name} channel"
    place = f"axial slice {number + 1} from below" if len(scan.grid.shape) == 3 else ""
    return ", ".join(filter(None, [named, place]))


def _write(image: Image.Image, place: tuple[int, int], text: str, colour: str = "white") -> None:
    ImageDraw.Draw(image).text(place, text, colour, ImageFont.load_default(_TEXT))


def _encoded(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=88, subsampling=0)
    return file.getvalue()
