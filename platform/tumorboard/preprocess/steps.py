"""Optional filters, run on each channel of the resized and normalised image."""

from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from tumorboard.schema import Record

_CLOSING = 4


class Median(Record):
    step: Literal["median"] = "median"
    size: Annotated[int, Field(ge=2, le=15)] = 3

    def apply(self, image: np.ndarray) -> np.ndarray:
        from scipy import ndimage

        return np.stack([ndimage.median_filter(channel, self.size) for channel in image])


class SkullStrip(Record):
    """Erode until the scalp comes away, keep the large parts, and grow them back without gaps."""

    step: Literal["skull_strip"] = "skull_strip"
    threshold: Annotated[float, Field(gt=0)] = 0.55
    """Tissue is at 1 and air at 0; the skull is darker than this."""
    depth: Annotated[float, Field(gt=0, le=0.25)] = 0.05
    """How far to erode, as a share of the longest side."""

    def apply(self, image: np.ndarray) -> np.ndarray:
        from scipy import ndimage

        radius = self.depth * max(image.shape[1:])
        margin = int(_CLOSING * radius) + 1
        tissue = np.pad(image.max(0) > self.threshold, margin)
        # More than one part: dark ventricles can come between the hemispheres.
        core = large_parts(ndimage.distance_transform_edt(tissue) > radius, 0.2)
        if not core.any():
            return image
        grown = ndimage.distance_transform_edt(~core) <= _CLOSING * radius
        brain = ndimage.distance_transform_edt(ndimage.binary_fill_holes(grown))
        return image * (brain > (_CLOSING - 1) * radius)[(slice(margin, -margin),) * core.ndim]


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


def large_parts(mask: np.ndarray, share: float) -> np.ndarray:
    """The connected parts that have at least this share of the largest one's size."""
    from scipy import ndimage

    parts, _ = ndimage.label(mask)
    sizes = np.bincount(parts.ravel(), mask.ravel())
    return mask & (sizes >= share * sizes.max())[parts]


Step = Annotated[
    Median | SkullStrip | Clahe,
    Field(discriminator="step"),
    BeforeValidator(lambda value: {"step": value.lower()} if isinstance(value, str) else value),
]
