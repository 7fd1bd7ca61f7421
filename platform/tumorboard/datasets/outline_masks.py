"""Draws outlines as masks. A pixel is inside an outline if its centre is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tumorboard.errors import ScanError

MAX_OUTLINE_POINTS = 10_000
_ELLIPSE_POINTS = 120
# Annotation tools let a point stray a little past the edge.
_MOST_OVERHANG = 0.1


def draw_mask(shapes: Sequence[tuple[Any, int]], size: tuple[int, ...]) -> np.ndarray:
    """Each shape in its label value. A small region stays visible inside a larger one."""
    regions: dict[int, np.ndarray] = {}
    for shape, value in shapes:
        try:
            filled = _fill(shape, size)
        except (KeyError, IndexError, TypeError, ValueError, OverflowError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ScanError(f"an outline is malformed: {cause}. Export it again.") from error
        regions[value] = regions.get(value, False) | filled
    if regions and not any(region.any() for region in regions.values()):
        raise ScanError("its outlines cover no pixel. Give their points in pixels.")
    mask = np.zeros(size, np.uint8)
    for value in sorted(regions, key=lambda value: (-regions[value].sum(), value)):
        mask[regions[value]] = value
    return mask


def _fill(shape: Any, size: tuple[int, ...]) -> np.ndarray:
    if not shape:
        raise ScanError("a lesion has a box but no outline. Draw it as a polygon.")
    if isinstance(shape, dict) and "counts" in shape:
        return _from_run_lengths(shape, size)
    if isinstance(shape, dict):
        polygons = [_via_points(shape)]
    else:
        lists = shape if isinstance(shape[0], list) else [shape]
        polygons = [np.array(each, float).reshape(-1, 2) for each in lists]
    mask = np.zeros(size, bool)
    for points in polygons:
        mask[_inside(points, size)] = True
    return mask


def _via_points(shape: dict[str, Any]) -> np.ndarray:
    kind = str(shape["name"]).strip().lower()
    if kind in ("polygon", "polyline"):
        return np.array([shape["all_points_x"], shape["all_points_y"]], float).T
    if kind not in ("circle", "ellipse"):
        raise ScanError(f"a '{kind}' does not outline a lesion. Draw it as a polygon.")
    rx, ry = (float(shape["r" if kind == "circle" else key]) for key in ("rx", "ry"))
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINTS, endpoint=False)
    points = (rx * np.cos(angles) + 1j * ry * np.sin(angles)) * np.exp(
        1j * float(shape.get("theta", 0))
    )
    return np.stack([points.real + float(shape["cx"]), points.imag + float(shape["cy"])], axis=1)


def _inside(points: np.ndarray, size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    from skimage.draw import polygon

    if len(points) > MAX_OUTLINE_POINTS:
        raise ScanError(f"an outline has over {MAX_OUTLINE_POINTS:,} points. Simplify it.")
    if len(points) < 3 or not np.isfinite(points).all():
        raise ValueError("it needs three or more points, all of them numbers")
    if (np.abs(points / size[::-1] - 0.5) > 0.5 + _MOST_OVERHANG).any():
        raise ScanError(
            f"an outline lies outside this picture of {size[1]} x {size[0]} pixels. "
            "Use the picture that it was drawn on."
        )
    rows, columns = polygon(points[:, 1] - 0.5, points[:, 0] - 0.5, size)
    return rows, columns


def _from_run_lengths(shape: dict[str, Any], size: tuple[int, ...]) -> np.ndarray:
    """COCO's runs go down the columns, and start with background."""
    counts = shape["counts"]
    runs = _unpacked(counts) if isinstance(counts, str) else [int(run) for run in counts]
    if tuple(map(int, shape["size"])) != size or sum(runs) != size[0] * size[1] or min(runs) < 0:
        raise ValueError("its run lengths do not fit the picture")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(size, order="F")


def _unpacked(text: str) -> list[int]:
    """Each character has five bits of a signed number, and a sixth that says more follow."""
    runs: list[int] = []
    number = shift = 0
    for character in text:
        code = ord(character) - ord("0")
        number |= (code & 31) << shift
        shift += 5
        if shift > 64:
            raise ValueError("a run length is too large")
        if not code & 32:
            number -= (1 << shift) if code & 16 else 0
            # From the fourth on, a run is stored as its change from the last of its kind.
            runs.append(number + (runs[-2] if len(runs) > 2 else 0))
            number = shift = 0
    return runs
