"""The same slice of two studies side by side, through each of the lesions that matter most."""

import io
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from tumorboard.comparison.changes import LesionChange, RegionChange, RegionMask
from tumorboard.comparison.text import summary_of
from tumorboard.inference.preview import colour_of
from tumorboard.scans.geometry import resample
from tumorboard.scans.scan import Grid, Scan

_SIDE, _PIXEL_MM, _CAPTION = 400, 0.55, 24
_MOST_ROWS = 4
_PLAINEST = ("flair", "t2", "t1ce")


def draw_changes(
    scans: tuple[Scan, Scan],
    to_before: np.ndarray,
    outlines: Mapping[str, tuple[RegionMask, RegionMask]],
    regions: Mapping[str, RegionChange],
) -> bytes:
    """A PNG. Its rows are lesions of the first region, and every region is outlined."""
    first = next(iter(regions), None)
    rows = _rows(scans[1], regions[first].lesions if first else (), to_before)
    shared = [name for name in scans[1].channels if name in scans[0].channels]
    channel = next((name for name in (*_PLAINEST, *shared) if name in shared), None)
    page = Image.new("RGB", (2 * _SIDE, 2 * _CAPTION + len(rows) * (_SIDE + _CAPTION)))
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(15)
    for column, (scan, movement) in enumerate(zip(scans, (to_before, None), strict=True)):
        image = scan.array[scan.channels.index(channel) if channel else 0]
        black, white = np.percentile(image[::3, ::3, ::3], (1, 99.8))
        title = f"{('Before', 'After')[column]}, {channel or scan.channels[0]}"
        pen.text((column * _SIDE + 6, 4), title, font=font)
        for row, (caption, plane) in enumerate(rows):
            values = resample(image, scan.grid, plane, movement, float(black))[..., 0]
            grey = np.interp(values, (black, white), (0, 255)).astype(np.uint8)
            tile = np.dstack([grey] * 3)
            for place, both in enumerate(outlines.values()):
                mask = resample(both[column].mask, scan.grid, plane, movement)[..., 0]
                tile[mask & ~ndimage.binary_erosion(mask, iterations=2)] = colour_of(place)
            top = _CAPTION + row * (_SIDE + _CAPTION)
            page.paste(Image.fromarray(tile), (column * _SIDE, top + _CAPTION))
            pen.text((column * _SIDE + 6, top + _SIDE // 2), "R", font=font)
            if column:
                pen.text((6, top + 4), caption, font=font)
    left, bottom = 6.0, page.height - _CAPTION + 4
    for place, name in enumerate(outlines):
        pen.text((left, bottom), name, colour_of(place), font)
        left += pen.textlength(name, font) + 20
    pen.text((page.width - 6, 4), "Research only", font=font, anchor="ra")
    page.save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def _rows(
    after: Scan, lesions: tuple[LesionChange, ...], to_before: np.ndarray
) -> list[tuple[str, Grid]]:
    """A caption and an axial plane of the later study: for the largest lesion, then new ones."""
    assert after.grid.affine is not None
    sampled = after.array[0, ::4, ::4, ::4]
    index = 4 * np.array(ndimage.center_of_mass(sampled > sampled.mean()))
    centre = after.grid.affine[:3] @ [*index, 1]
    rows = []
    for change in sorted(lesions, key=lambda c: (c.number > 1, c.status != "new"))[:_MOST_ROWS]:
        lesion = change.after or change.before
        assert lesion is not None and lesion.centre_ras_mm is not None
        position = np.array([*lesion.centre_ras_mm, 1])
        height = (position if change.after else np.linalg.solve(to_before, position))[2]
        rows.append((f"Lesion {change.number}: {summary_of(change)}", _plane(centre, height)))
    return rows or [("No lesion in either study", _plane(centre, centre[2]))]


def _plane(centre: np.ndarray, height: float) -> Grid:
    """Rows and columns as a radiologist views them."""
    half = _SIDE * _PIXEL_MM / 2
    affine = np.eye(4)
    affine[:2, :2] = [[0, -_PIXEL_MM], [-_PIXEL_MM, 0]]
    affine[:3, 3] = centre[0] + half, centre[1] + half, height
    return Grid((_SIDE, _SIDE, 1), affine=affine)
