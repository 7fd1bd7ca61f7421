"""A coarse sample of the inside of a brain, whether or not the skull and neck are round it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MIN_SLICES = 8
HEAD_WIDTHS_MM = (80, 240)
_USUAL_WIDTH_MM = 150
_SPREAD_VOXELS = 16_000
_MIN_BRAIN_SHARE = 0.04
_OUTLINE_SAMPLES, _BRAIN_SAMPLES = 30, 48
# As shares of the greatest depth: scalp and skull lie nearer to the surface of a head, and
# dura and marrow nearer to that of the tissue taken for its brain.
_SCALP_DEPTH, _RIM_DEPTH, _CORE_DEPTH = 0.25, 0.15, 0.4

_Ends = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class BrainSample:
    images: np.ndarray
    """(channels, *shape). Single voxels, because an average would lose thin vessels."""
    inside: np.ndarray
    places: list[np.ndarray]
    """For each axis, the scan's indices that were sampled."""


def sample_brain(
    images: Sequence[np.ndarray], spacing: Sequence[float] | None
) -> BrainSample | None:
    """None for a slice, a slab, a crop, or a body that has not the size and shape of a head."""
    ends = outline_head(images, spacing)
    if ends is None:
        return None
    places = _spread(ends, _OUTLINE_SAMPLES)
    brain = _brain(_signal(_pick(images, places)), _sides(ends, spacing))
    if brain.mean() < _MIN_BRAIN_SHARE:
        return None
    fine = _spread(_ends(brain, places), _BRAIN_SAMPLES)
    nearest = [np.abs(a[:, None] - b).argmin(1) for a, b in zip(fine, places, strict=True)]
    return BrainSample(_pick(images, fine), brain[np.ix_(*nearest)], fine)


def outline_head(images: Sequence[np.ndarray], spacing: Sequence[float] | None) -> _Ends | None:
    """Where a head, or a brain on its own, starts and stops along each axis."""
    shape = images[0].shape
    if len(shape) != 3 or min(shape) < MIN_SLICES:
        return None
    places = _spread([(0, length) for length in shape], _OUTLINE_SAMPLES)
    head = _head(_signal(_pick(images, places)))
    if not _is_rounded(head):
        return None
    ends = _ends(head, places)
    return (
        ends if HEAD_WIDTHS_MM[0] <= np.median(_sides(ends, spacing)) <= HEAD_WIDTHS_MM[1] else None
    )


def _sides(ends: _Ends, spacing: Sequence[float] | None) -> np.ndarray:
    return np.ptp(ends, axis=1) * np.array(spacing) if spacing else np.full(3, _USUAL_WIDTH_MM)


def spread_voxels(image: np.ndarray) -> np.ndarray:
    """Some thousands of voxels from all over a slice or a volume."""
    count = round(_SPREAD_VOXELS ** (1 / image.ndim))
    return _pick([image], _spread([(0, length) for length in image.shape], count)).ravel()


def _spread(ends: _Ends, count: int) -> list[np.ndarray]:
    return [np.linspace(a, b - 1, min(count, b - a)).round().astype(int) for a, b in ends]


def _pick(images: Sequence[np.ndarray], places: list[np.ndarray]) -> np.ndarray:
    return np.array([image[np.ix_(*places)] for image in images], np.float32)


def _ends(mask: np.ndarray, places: list[np.ndarray]) -> _Ends:
    filled = [along[where] for along, where in zip(places, np.nonzero(mask), strict=True)]
    return [(along.min(), along.max() + 1) for along in filled]


def _signal(images: np.ndarray) -> np.ndarray:
    """Each image with air at 0. A z-score inside the brain leaves air among the tissue's values."""
    faces = [images.take([0, -1], axis).reshape(len(images), -1) for axis in (1, 2, 3)]
    air = np.median(np.hstack(faces), 1)[:, None, None, None]
    black = np.percentile(images, 0.2, (1, 2, 3), keepdims=True)
    return np.where(images == air, 0, images - black)


def _is_rounded(body: np.ndarray) -> bool:
    """A head narrows toward an end of every axis. A limb, a trunk and a crop are cut off."""
    areas = (body.sum(across) for across in ((1, 2), (0, 2), (0, 1)))
    return all(min(area[0], area[-1]) < 0.7 * area.max() for area in areas)


def _head(signal: np.ndarray) -> np.ndarray:
    from scipy import ndimage

    votes = np.mean([one > 0.3 * one[one >= one.mean()].mean() for one in signal], 0)
    return _solid(ndimage.uniform_filter(votes, 3) > 0.45)


def _brain(signal: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """The largest mass of soft tissue. In the face and neck, air, bone and fat break it up."""
    from scipy import ndimage

    head = _head(signal)
    step = sides / head.shape
    depth = _depth(head, step)
    if not (deep := depth > _SCALP_DEPTH).any():
        return deep
    relative = np.mean([one / (np.percentile(one[deep], 70) or np.inf) for one in signal], 0)
    soft = (relative > 0.55) & (relative < 1.6)
    share = ndimage.gaussian_filter(soft.astype(np.float32), 0.04 * np.median(sides) / step)
    mass = _solid((depth > _RIM_DEPTH) & (share > 0.85 * np.percentile(share[deep], 75)))
    depth = _depth(mass, step)
    # Thin strands of the mass reach into the neck, whose fat is dark on many a T1c and so would
    # pass for enhancement on the T1. They lie far from the core.
    core = _solid(depth > _CORE_DEPTH)
    return deep & (depth > _RIM_DEPTH) & ndimage.binary_dilation(core, iterations=3)


def _depth(mask: np.ndarray, step: np.ndarray) -> np.ndarray:
    from scipy import ndimage

    depth = ndimage.distance_transform_edt(np.pad(mask, 1), step)[1:-1, 1:-1, 1:-1]
    return depth / (depth.max() or 1)


def _solid(mask: np.ndarray) -> np.ndarray:
    """The largest part, with what it encloses along two axes, such as the ventricles."""
    from scipy import ndimage

    parts, _ = ndimage.label(mask)
    part = parts == 1 + np.bincount(parts.ravel(), minlength=2)[1:].argmax()
    enclosed = [
        np.logical_or.accumulate(part, axis)
        & np.flip(np.logical_or.accumulate(np.flip(part, axis), axis), axis)
        for axis in range(3)
    ]
    return np.sum(enclosed, 0) >= 2
