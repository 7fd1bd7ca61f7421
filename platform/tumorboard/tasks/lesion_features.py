"""A scan's place in the knowledge base, from the lesion that the members find in it."""

import numpy as np

from tumorboard.preprocess.resample import resize

_TISSUE = 0.2
_TINY = 1e-6


def describe_lesion(probabilities: np.ndarray, thumbnail: np.ndarray) -> np.ndarray:
    """Each region's size and sharpness; the lesion's place, spread and contrast; the sequences.

    Where nothing is found, this describes the spot that the members suspect most.
    """
    channels = thumbnail.reshape(len(thumbnail), -1).astype(np.float32)
    regions = resize(probabilities, thumbnail.shape[1:]).reshape(len(probabilities), -1)
    peaks = probabilities.reshape(len(regions), -1).max(1).clip(1e-3, 1 - 1e-3)
    sizes = regions.sum(1)
    sharpness = (regions**2).sum(1) / (sizes + _TINY)

    suspect = regions.max(0) ** 2 + _TINY**2
    suspect /= suspect.sum()
    shaped, centres, spreads = suspect.reshape(thumbnail.shape[1:]), [], []
    for axis, side in enumerate(shaped.shape):
        profile, places = shaped.swapaxes(0, axis).reshape(side, -1).sum(1), np.arange(side) / side
        centres.append(profile @ places)
        spreads.append(profile @ (places - centres[-1]) ** 2)

    tissue = channels.max(0) > _TISSUE
    inside = channels @ suspect
    contrast = inside - channels @ tissue / max(1, tissue.sum())
    variation = np.sqrt((channels**2 @ suspect - inside**2).clip(0))
    parts = [
        np.log1p(sizes),
        sharpness,
        np.log(peaks / (1 - peaks)),
        [*centres, np.log(sum(spreads) + _TINY), tissue.mean()],
        contrast,
        variation,
        channels.any(1),
    ]
    return np.concatenate(parts, dtype=np.float32)
