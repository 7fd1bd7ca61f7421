"""A scan's place in the knowledge base, from image statistics that nothing was trained for."""

import numpy as np

from tumorboard.preprocess.resample import resize

_QUANTILES = np.array([0.1, 0.25, 0.5, 0.75, 0.9, 0.98])
_FLOOR = 0.02


def describe(image: np.ndarray) -> np.ndarray:
    """For a prepared image: intensities, texture at three scales, symmetry and a coarse layout."""
    dimensions = image.ndim - 1
    side, cells = (64, 5) if dimensions == 2 else (32, 3)
    # Compressed, or the few very bright scans would set the scale of every feature.
    small = np.log1p(resize(image, (side,) * dimensions).clip(0))
    values = np.sort(small.reshape(len(small), -1))
    intensities = [values[:, (_QUANTILES * values.shape[1]).astype(int)], values.std(1)]
    grey = small.mean(0, keepdims=True)
    contrasts = [np.abs(small - grey).reshape(len(small), -1).mean(1)] if len(small) > 1 else []
    symmetries = []
    for scale in (grey, resize(grey, (side // 2,) * dimensions), resize(grey, (8,) * dimensions)):
        symmetries.append(_symmetries(scale))
        for axis in range(1, image.ndim):
            slope = np.diff(scale, axis=axis)
            mirrored = scale - np.flip(scale, axis)
            changes = (slope, np.diff(slope, axis=axis), mirrored)
            contrasts.append(np.array([*(np.abs(one).mean() for one in changes), slope.std()]))
    edges = sum(np.abs(grey - np.roll(grey, 1, axis)) for axis in range(1, image.ndim))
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
