"""A scan's place in the knowledge base, from image statistics that nothing was trained for."""

import numpy as np

from tumorboard.preprocess.intensity import thinned
from tumorboard.preprocess.resample import resize

_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9, 0.98)


def describe(image: np.ndarray) -> np.ndarray:
    """For a prepared image: intensity quantiles, edge strength, and a very coarse layout."""
    dimensions = image.ndim - 1
    small = resize(image, (64, 64) if dimensions == 2 else (24, 24, 24))
    features: list[float] = []
    for channel, shrunk in zip(image, small, strict=True):
        values = thinned(channel)
        features += [*np.quantile(values, _QUANTILES), values.mean(), values.std()]
        features += [np.abs(np.diff(shrunk, axis=axis)).mean() for axis in range(dimensions)]
    layout = resize(small.mean(0, keepdims=True), (5, 5) if dimensions == 2 else (3, 3, 3))
    return np.concatenate([features, layout.ravel()], dtype=np.float32)
