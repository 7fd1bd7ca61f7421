"""Optional filters, run on each channel of the resized and normalised image."""

from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from tumorboard.schema import Record


class Median(Record):
    step: Literal["median"] = "median"
    size: Annotated[int, Field(ge=2, le=15)] = 3

    def apply(self, image: np.ndarray) -> np.ndarray:
        from scipy import ndimage

        return np.stack([ndimage.median_filter(channel, self.size) for channel in image])


class SkullStrip(Record):
    """Erode until the scalp comes away, keep the largest part, and grow it back."""

    step: Literal["skull_strip"] = "skull_strip"
    threshold: Annotated[float, Field(gt=0)] = 0.55
    """Tissue is at 1 and air at 0; the skull is darker than this."""
    depth: Annotated[float, Field(gt=0, le=0.25)] = 0.05
    """How far to erode, as a share of the longest side."""

    def apply(self, image: np.ndarray) -> np.ndarray:
        from scipy import ndimage

        radius = self.depth * max(image.shape[1:])
        tissue = np.pad(image.max(0) > self.threshold, 1)
        core = largest_part(ndimage.distance_transform_edt(tissue) > radius)
        if not core.any():
            return image
        brain = ndimage.binary_fill_holes(ndimage.distance_transform_edt(~core) <= radius)
        return image * brain[(slice(1, -1),) * brain.ndim]


class Clahe(Record):
    step: Literal["clahe"] = "clahe"
    tiles: Annotated[int, Field(ge=1, le=32)] = 8
    clip_limit: Annotated[float, Field(gt=0, le=1)] = 0.01

    def apply(self, image: np.ndarray) -> np.ndarray:
        from skimage.exposure import equalize_adapthist

        tile = [max(2, side // self.tiles) for side in image.shape[1:]]
        equalised = np.zeros_like(image)
        for channel, output in zip(image, equalised, strict=True):
            if (brightest := channel.max()) > 0:
                levelled = equalize_adapthist(channel / brightest, tile, self.clip_limit)
                # Air stays at zero, and mid-grey comes out near the level of tissue.
                output[...] = 2 * levelled * (channel > 0)
        return equalised


def largest_part(mask: np.ndarray) -> np.ndarray:
    from scipy import ndimage

    parts, count = ndimage.label(mask)
    return parts == 1 + np.bincount(parts.ravel())[1:].argmax() if count else mask


Step = Annotated[
    Median | SkullStrip | Clahe,
    Field(discriminator="step"),
    BeforeValidator(lambda value: {"step": value} if isinstance(value, str) else value),
]
