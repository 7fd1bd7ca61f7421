"""The one slice of a scan that its answer shows in a notebook."""

import io
from dataclasses import dataclass

import numpy as np

from tumorboard.preprocess.pictures import as_grey_bytes
from tumorboard.scans.planes import axis_across, cut
from tumorboard.scans.scan import Scan

# Told apart under the common kinds of colour blindness.
_COLOURS = ((230, 159, 0), (86, 180, 233), (0, 158, 115), (204, 121, 167), (240, 228, 66))
_LONGEST_SIDE = 384
_PLAINEST = ("flair", "t2")


def colour_of(place: int) -> tuple[int, int, int]:
    return _COLOURS[place % len(_COLOURS)]


@dataclass(frozen=True, eq=False)
class Preview:
    """It is kept with every answer and seldom shown, so it is drawn only when asked for."""

    pixels: np.ndarray
    """(channels, rows, columns)."""
    mask: np.ndarray | None
    spacing: tuple[float, ...] | None
    caption: str = ""

    @classmethod
    def of(cls, scan: Scan, mask: np.ndarray | None) -> "Preview":
        """Of a volume, the axial slice with the most lesion, on a sequence that shows lesions."""
        shown = [name for name in _PLAINEST if name in scan.channels][:1]
        first = scan.channels.index(shown[0]) if shown else 0
        array, grid = scan.array[first : first + 1] if shown else scan.array, scan.grid
        if len(grid.shape) == 2:
            return cls(array, mask, grid.spacing, "".join(shown))
        axis = axis_across("axial", grid)
        number = grid.shape[axis] // 2
        if mask is not None and mask.any():
            number = int(np.count_nonzero(mask, tuple({0, 1, 2} - {axis})).argmax())
        pixels, flat = cut(array, grid, axis, number)
        if mask is not None:
            mask = cut(mask[None], grid, axis, number)[0][0].copy()  # a view would keep the volume
        side = ["the patient's left is on the right"] * (grid.affine is not None)
        caption = [*shown, f"slice {number + 1} of {grid.shape[axis]}", *side]
        return cls(pixels.copy(), mask, flat.spacing, ", ".join(caption))

    def png(self, labels: list[int]) -> bytes:
        """Each label is tinted with the colour of its place in `labels`."""
        from PIL import Image

        extent = np.multiply(self.pixels.shape[1:], self.spacing or 1.0)
        height, width = np.ceil(extent * _LONGEST_SIDE / extent.max()).astype(int).tolist()
        grey = Image.fromarray(as_grey_bytes(self.pixels)).resize((width, height))
        picture = grey.convert("RGB")
        for place, label in enumerate(labels if self.mask is not None else ()):
            cover = Image.fromarray((self.mask == label) * np.uint8(110))
            picture.paste(colour_of(place), cover.resize(picture.size, Image.Resampling.NEAREST))
        picture.save(content := io.BytesIO(), "PNG")
        return content.getvalue()
