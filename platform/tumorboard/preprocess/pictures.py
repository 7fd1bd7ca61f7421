"""Scans as people look at them."""

import numpy as np

from tumorboard.preprocess.intensity import thinned


def as_grey_bytes(array: np.ndarray) -> np.ndarray:
    """(channels, *spatial) values as one grey image with its contrast stretched."""
    grey = array.mean(0, dtype=np.float32)
    low, high = np.quantile(thinned(grey), [0.005, 0.995])
    return (255 * ((grey - low) / max(high - low, 1e-6)).clip(0, 1)).astype(np.uint8)
