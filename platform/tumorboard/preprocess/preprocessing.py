"""The one path from a scan to what members see, shared by training and serving, and its inverse."""

import math
from dataclasses import dataclass

import numpy as np

from tumorboard.errors import LimitError, ScanError
from tumorboard.preprocess.intensity import Box, apply_window, body_box, normalise_mr
from tumorboard.preprocess.resample import centred, pad_to, resize
from tumorboard.preprocess.steps import Step
from tumorboard.preprocess.texture import TEXTURE, Texture
from tumorboard.scans import Channels
from tumorboard.scans.orientation import Orientation
from tumorboard.scans.scan import Scan
from tumorboard.schema import Record

MAX_PREPARED_VOXELS = 200_000_000
_KINDS = {2: "2D picture", 3: "3D volume"}


@dataclass(frozen=True)
class Placement:
    """How one scan was turned, cropped, resized and padded."""

    orientation: Orientation
    upright_shape: tuple[int, ...]
    box: Box
    resized_shape: tuple[int, ...]
    padded_shape: tuple[int, ...]

    def crop(self, array: np.ndarray) -> np.ndarray:
        return self.orientation.apply(array)[self._box_index]

    def apply(self, array: np.ndarray) -> np.ndarray:
        """Move (channels, *grid) values, such as masks, to where the prepared image lies."""
        return pad_to(resize(self.crop(array), self.resized_shape), self.padded_shape)

    def undo(self, array: np.ndarray) -> np.ndarray:
        """Move values back to the scan's own grid. What was cropped away is zero."""
        upright = np.zeros((len(array), *self.upright_shape), np.float32)
        upright[self._box_index] = resize(
            array[centred(self.resized_shape, self.padded_shape)],
            [stop - start for start, stop in self.box],
        )
        return self.orientation.undo(upright)

    @property
    def _box_index(self) -> tuple[slice, ...]:
        return (slice(None), *(slice(*ends) for ends in self.box))


class Preprocessing(Record):
    channels: Channels
    window: tuple[int, ...]
    """The spatial shape that members take."""
    spacing: tuple[float, ...] | None = None
    """Resample to this, and slide the window. With None, the whole scan is fitted in the window."""
    crop: bool = True
    ct_window: tuple[float, float] | None = None
    steps: tuple[Step, ...] = ()
    texture: Texture | None = None

    @property
    def dimensions(self) -> int:
        return len(self.window)

    def prepare(self, scan: Scan) -> tuple[np.ndarray, Placement]:
        """A float16 image no smaller than the window, and the way back from it."""
        self._check(scan)
        array = self.channels.bind(scan)
        placement = self._place(scan, array)
        image = resize(placement.crop(array), placement.resized_shape)
        image = apply_window(image, self.ct_window) if self.ct_window else normalise_mr(image)
        blank = ~image.reshape(len(image), -1).any(1)
        for step in self.steps:
            image = step.apply(image)
        if self.channels.optional:
            image[blank] = 0
        return pad_to(image.astype(np.float16), self.window), placement

    def measure(self, image: np.ndarray) -> dict[str, np.ndarray]:
        """The features of a prepared image that heads can use without any network."""
        return {TEXTURE: self.texture.measure(image)} if self.texture else {}

    def _check(self, scan: Scan) -> None:
        if len(scan.grid.shape) != self.dimensions:
            wanted = _KINDS[self.dimensions]
            hint = " Or go through it slice by slice, with --slices." * (self.dimensions == 2)
            raise ScanError(
                f"{scan.name}: it is a {_KINDS[len(scan.grid.shape)]}, and the model was trained "
                f"on {wanted}s. Give it a {wanted}.{hint}"
            )
        if self.ct_window and scan.modality == "MR":
            raise ScanError(
                f"{scan.name}: it is an MR scan, and the model was trained on CT. Give it a CT."
            )

    def _place(self, scan: Scan, array: np.ndarray) -> Placement:
        orientation = Orientation.of(scan.grid)
        upright = orientation.apply(array)
        box = body_box(upright) if self.crop else tuple((0, side) for side in upright.shape[1:])
        extent = np.array([stop - start for start, stop in box], float)
        if scan.grid.spacing:
            extent *= [scan.grid.spacing[axis] for axis in orientation.order]
        if self.spacing is None:
            extent *= (np.array(self.window) / extent).min()
        elif scan.grid.spacing:
            extent /= self.spacing
        # Rounded twice, so that formats which store spacing with other precision agree.
        resized = tuple(max(1, round(round(side, 2))) for side in extent.tolist())
        padded = tuple(map(max, resized, self.window))
        if math.prod(padded) * len(array) > MAX_PREPARED_VOXELS:
            raise LimitError(
                f"{scan.name}: at the model's spacing it would have over {MAX_PREPARED_VOXELS:,} "
                "voxels. Check that its header gives the spacing in millimetres."
            )
        return Placement(orientation, upright.shape[1:], box, resized, padded)
