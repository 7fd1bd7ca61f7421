"""What is known of a scan before any member has seen it. Nothing here was trained."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from tumorboard.preprocess.resample import resize
from tumorboard.scans import Channels

_QUANTILES = np.array([0.1, 0.25, 0.5, 0.75, 0.9, 0.98])
_FLOOR = 0.02


class Description(NamedTuple):
    statistics: np.ndarray
    """NaN where they are of a missing sequence."""
    thumbnail: np.ndarray
    missing: tuple[str, ...]


def describe_scan(image: np.ndarray, channels: Channels) -> Description:
    """For a prepared image. Where sequences may be missing, each is described on its own."""
    small = _thumbnail(image)
    if not channels.optional:
        return Description(_statistics(small), small.astype(np.float16), ())
    missing = [not one.any() for one in small]
    statistics = np.stack([_statistics(one[None]) for one in small])
    statistics[missing] = np.nan
    names = tuple(compress(channels.names, missing))
    return Description(statistics.ravel(), small.astype(np.float16), names)


def describe(image: np.ndarray) -> np.ndarray:
    return _statistics(_thumbnail(image))


def filled_in(statistics: np.ndarray) -> np.ndarray:
    """(cases, features), with the other cases' mean in place of a missing sequence's."""
    known = ~np.isnan(statistics)
    means = np.nansum(statistics, 0) / known.sum(0).clip(1)
    return np.where(known, statistics, means).astype(np.float32)


def _thumbnail(image: np.ndarray) -> np.ndarray:
    # Compressed, or the few very bright scans would set the scale of every feature.
    return np.log1p(resize(image, (64, 64) if image.ndim == 3 else (32, 32, 32)).clip(0))


def _statistics(small: np.ndarray) -> np.ndarray:
    """Intensities, texture at three scales, symmetry and a coarse layout."""
    dimensions, side = small.ndim - 1, small.shape[1]
    cells = 5 if dimensions == 2 else 3
    values = np.sort(small.reshape(len(small), -1))
    intensities = [values[:, (_QUANTILES * values.shape[1]).astype(int)], values.std(1)]
    grey = small.mean(0, keepdims=True)
    contrasts = [np.abs(small - grey).reshape(len(small), -1).mean(1)] if len(small) > 1 else []
    symmetries = []
    for scale in (grey, resize(grey, (side // 2,) * dimensions), resize(grey, (8,) * dimensions)):
        symmetries.append(_symmetries(scale))
        for axis in range(1, small.ndim):
            slope = np.diff(scale, axis=axis)
            mirrored = scale - np.flip(scale, axis)
            changes = (slope, np.diff(slope, axis=axis), mirrored)
            contrasts.append(np.array([*(np.abs(one).mean() for one in changes), slope.std()]))
    edges = sum(np.abs(grey - np.roll(grey, 1, axis)) for axis in range(1, small.ndim))
    layout = resize(np.concatenate([grey, edges]), (cells,) * dimensions)
    parts = [*intensities, np.log(np.concatenate(contrasts) + _FLOOR), *symmetries, layout]
    return np.concatenate([part.ravel() for part in parts], dtype=np.float32)


def _symmetries(image: np.ndarray) -> np.ndarray:
    """The correlation with each mirror image, and with the transpose."""
    centred = image - image.mean()
    others = [*(np.flip(centred, axis) for axis in range(1, image.ndim)), centred.swapaxes(1, 2)]
    return np.array([np.vdot(centred, other) for other in others]) / (
        np.vdot(centred, centred) + image.size * _FLOOR**2
    )
