"""How tissues contrast in a sample of brain. No measure depends on scale or orientation."""

from dataclasses import dataclass

import numpy as np

_SHADING_WINDOW = 13
"""Samples across the local mean that stands for the coil's shading: about 35 mm."""
_MIN_STRUCTURE = 0.1
"""The share of a voxel's variance that its neighbours must share."""
_RANKED_VOXELS = 15_000


@dataclass(frozen=True, eq=False)
class Contrast:
    values: np.ndarray
    """The brain's voxels without shading, in interquartile ranges from their median."""
    neighbours: np.ndarray
    """For each of them, the mean of the six round it, with an overall mean of 0."""
    fluid: float
    """About 1 where fluid is bright, as on T2, and -1 where it is dark."""
    white_matter: float
    """About 0.2 where it is brighter than grey matter, as on T1, and -0.25 where it is darker."""


def measure_contrast(image: np.ndarray, inside: np.ndarray) -> Contrast | None:
    """None for an image that is flat or mere noise."""
    from scipy.ndimage import laplace, uniform_filter

    some = slice(None, None, max(np.count_nonzero(inside) // _RANKED_VOXELS, 1))
    low, high = map(float, np.percentile(image[inside][some], (10, 90)))
    if low == high:
        return None
    image = (image - low) / (high - low)
    # Clipped, so that a lesion is not taken for shading.
    total = uniform_filter(image.clip(0, 1) * inside, _SHADING_WINDOW)
    count = uniform_filter(inside.astype(np.float32), _SHADING_WINDOW)
    values = image[inside] - total[inside] / count[inside]
    darkest, lower, middle, upper = map(float, np.percentile(values[some], (2, 25, 50, 75)))
    if not darkest < lower < upper:
        return None
    values = (values - middle) / (upper - lower)

    placed = np.zeros_like(image)
    placed[inside] = centred = values - values.mean()
    neighbours = centred + laplace(placed)[inside] / 6
    neighbours -= neighbours.mean()
    if values @ neighbours < _MIN_STRUCTURE * (centred @ centred):
        return None

    variance = uniform_filter(image**2, 3) - uniform_filter(image, 3) ** 2
    brightness, roughness = _ranks(values[some]), _ranks(variance[inside][some])
    # Dark fluid lies far below the tissue, in thin sulci. Where fluid is bright, the darkest
    # voxels are white matter, which is near the median and even. Each term spans about 1.
    dark_tail = np.log((middle - darkest) / (upper - lower))
    fluid = (0.55 - dark_tail) / 0.9 + (0.55 - roughness[brightness < 0.1].mean()) / 0.3
    # White matter is the even tissue, and cortex the folded one. Fluid and lesions are left out.
    tissue = (brightness > 0.25) & (brightness < 0.9)
    white_matter = -np.corrcoef(brightness[tissue], roughness[tissue])[0, 1]
    return Contrast(values, neighbours, float(fluid), float(white_matter))


def likeness(one: Contrast, other: Contrast) -> float:
    """The correlation that the two would have without noise, which neighbours do not share."""
    own = float(one.values @ one.neighbours) * float(other.values @ other.neighbours)
    return float(one.values @ other.neighbours) / own**0.5


def enhancement(one: Contrast, other: Contrast) -> float:
    """How bright the voxels are that are bright in `one` alone: vessels, plexus, tumour."""
    return float(np.percentile(one.values - other.values.clip(0), 99.8))


def _ranks(values: np.ndarray) -> np.ndarray:
    ranks = np.empty_like(values)
    ranks[values.argsort()] = np.linspace(0, 1, len(values))
    return ranks
