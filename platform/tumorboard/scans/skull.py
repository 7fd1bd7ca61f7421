"""Telling a whole head from an extracted brain, by the layers under its surface."""

from collections.abc import Sequence

import numpy as np

from tumorboard.scans.brain_sample import outline_head
from tumorboard.scans.scan import Scan

_RAYS, _REACH_MM, _DEPTH_MM = 600, 150, 30
_BRAIN_MM = slice(20, 50)
# As shares of the brain's usual brightness.
_BONE, _SCALP = 0.35, 0.6
# Dark sulci pass for bone on some rays. Extraction also leaves air without noise, so where there
# is noise, less evidence will do.
_LEAST_SHARE_IN_NOISE, _LEAST_SHARE = 0.25, 0.35
_NOISELESS = 0.8


def has_skull(scan: Scan) -> bool | None:
    """None for CT, in which bone is bright, and for whatever is not the size of a head."""
    return None if scan.modality == "CT" else skull_in(list(scan.array), scan.grid.spacing)


def skull_in(images: Sequence[np.ndarray], spacing: Sequence[float] | None) -> bool | None:
    if spacing is None or (ends := outline_head(images, spacing)) is None:
        return None
    directions = np.random.default_rng(0).normal(size=(_RAYS, 1, 3))
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    offsets = directions * np.arange(_REACH_MM)[:, None]
    places = np.rint(offsets / spacing + np.mean(ends, 1) - 0.5).astype(int)
    in_view = ((places >= 0) & (places < images[0].shape)).all(-1)
    index = tuple(np.moveaxis(places * in_view[..., None], -1, 0))
    return bool(np.mean([_evidence(image[index], in_view) for image in images]) > 1)


def _evidence(rays: np.ndarray, in_view: np.ndarray) -> float:
    """Above 1 where enough of the rays out of the head's centre meet a dark layer, then scalp."""
    lengths = in_view.sum(1)
    last = rays[np.arange(len(rays)), lengths - 1]
    is_air = rays == np.median(last)
    # A z-score inside the brain leaves air among the tissue's values.
    levels = np.where(in_view & ~is_air, rays - np.percentile(rays[in_view], 0.2), 0)
    levels /= np.median(levels[:, _BRAIN_MM]) or np.inf
    surface = ((levels > _SCALP) * np.arange(_REACH_MM)).max(1)
    depth = surface[:, None] - np.arange(_REACH_MM)
    # A ray that leaves the picture inside the body, as through the neck, meets no surface.
    whole = surface < lengths - 1
    layered = ((depth > 0) & (depth < _DEPTH_MM) & (levels < _BONE)).any(1) & whole
    outside = in_view & (depth < -5)
    noiseless = np.count_nonzero(is_air & outside) >= _NOISELESS * np.count_nonzero(outside)
    least = _LEAST_SHARE if noiseless else _LEAST_SHARE_IN_NOISE
    return float(layered.sum() / max(whole.sum(), 1) / least)
