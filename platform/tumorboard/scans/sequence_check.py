"""Checking from the voxels that each channel is the sequence that it is named as.

A fault keeps a case out of training, so each limit lies well past what rightly named studies
reach. Two images of one study are judged against each other first, which needs the least margin.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from tumorboard.scans.brain_sample import sample_brain, spread_voxels
from tumorboard.scans.scan import Scan
from tumorboard.scans.sequences import SEQUENCES
from tumorboard.scans.tissue_contrast import Contrast, enhancement, likeness, measure_contrast

_RESCALED_CORRELATION = 0.9999
_COPY_LIKENESS = 0.992
# By how much two images must differ, the wrong way round, to be called swapped.
_FLUID_GAP, _ENHANCEMENT_RATIO = 0.4, 1.3
_WHITE_MATTER_GAPS = {"t2": 0.25, "flair": 0.1}
_MIN_ENHANCEMENT = 1.0
# What one image must reach on its own. Enhancing vessels brighten the cortex of a true T1c.
_BRIGHT_FLUID, _DARK_FLUID = 0.45, -0.3
_BRIGHT_WHITE_MATTER = 0.1
_DARK_WHITE_MATTER = {"t1": -0.17, "t1ce": -0.25, "flair": -0.2}


def sequence_faults(scan: Scan) -> tuple[str, ...]:
    """A sentence for each fault. They name sequences, and no file."""
    named = {n: one for n, one in zip(scan.channels, scan.array, strict=True) if n in SEQUENCES}
    if not named:
        return ()
    copies = _rescaled_copies(named)
    sample = sample_brain(list(named.values()), scan.grid.spacing)
    if sample is None:
        # One crop or slice under three or four names stands in for a study, as grey does for RGB.
        is_stand_in = len(named) > 2 and len(copies) == len(list(combinations(named, 2)))
        return () if is_stand_in else tuple(map(_same_image, copies))

    measured = (measure_contrast(image, sample.inside) for image in sample.images)
    contrasts = {name: one for name, one in zip(named, measured, strict=True) if one}
    copies += [
        (first, second)
        for first, second in combinations(contrasts, 2)
        if (first, second) not in copies
        and likeness(contrasts[first], contrasts[second]) > _COPY_LIKENESS
    ]
    faults = list(map(_same_image, copies))
    # An image is named in one fault only, since a wrong one also contradicts its other partners.
    blamed = {name for pair in copies for name in pair}
    for names, fault in (*_swaps(contrasts), *_misfits(contrasts)):
        if blamed.isdisjoint(names):
            blamed.update(names)
            faults.append(fault)
    return tuple(faults)


def _same_image(pair: tuple[str, str]) -> str:
    return f"{pair[0]} and {pair[1]} are the same image."


def _rescaled_copies(named: dict[str, np.ndarray]) -> list[tuple[str, str]]:
    voxels = {name: spread_voxels(image) for name, image in named.items()}
    copies = []
    for first, second in combinations(named, 2):
        pair = np.array([voxels[first], voxels[second]])
        # A background that both share would make any two images alike, so it counts once.
        pair = np.hstack([pair[:, :1], pair[:, (pair != pair[:, :1]).any(0)]])
        if np.ptp(pair, 1).all() and np.corrcoef(pair)[0, 1] > _RESCALED_CORRELATION:
            copies.append((first, second))
    return copies


def _swaps(contrasts: dict[str, Contrast]) -> Iterator[tuple[tuple[str, ...], str]]:
    def swap(right: str, wrong: str, sign: str) -> tuple[tuple[str, ...], str]:
        evidence = f"{sign} on {wrong} than on {right}"
        return (right, wrong), f"{wrong} and {right} look swapped: {evidence}."

    if t2 := contrasts.get("t2"):
        brightest = max(contrasts, key=lambda name: contrasts[name].fluid)
        if t2.fluid < 0 and contrasts[brightest].fluid > max(t2.fluid + _FLUID_GAP, 0):
            yield swap("t2", brightest, "fluid is brighter")
    if t1s := sorted(contrasts.keys() & {"t1", "t1ce"}):
        darkest = min(t1s, key=lambda name: contrasts[name].white_matter)
        for name, gap in _WHITE_MATTER_GAPS.items():
            if name in contrasts and (
                contrasts[name].white_matter > contrasts[darkest].white_matter + gap
            ):
                yield swap(darkest, name, "white matter is brighter")
    if (t1 := contrasts.get("t1")) and (t1ce := contrasts.get("t1ce")):
        least = max(_ENHANCEMENT_RATIO * enhancement(t1ce, t1), _MIN_ENHANCEMENT)
        if enhancement(t1, t1ce) > least:
            yield swap("t1ce", "t1", "vessels or tumour enhance more")


def _misfits(contrasts: dict[str, Contrast]) -> Iterator[tuple[tuple[str, ...], str]]:
    for name, one in contrasts.items():
        if name == "t2":
            if one.fluid < _DARK_FLUID:
                yield (name,), "t2 does not look like a T2: its fluid is dark."
        elif one.white_matter < _DARK_WHITE_MATTER[name]:
            if one.fluid > _BRIGHT_FLUID:
                yield (name,), f"{name} looks like a T2: its fluid is bright."
            elif name != "flair":
                yield (name,), f"{name} looks like a FLAIR: its white matter is darker than cortex."
        elif name == "flair" and one.white_matter > _BRIGHT_WHITE_MATTER:
            yield (name,), "flair looks like a T1: its white matter is brighter than cortex."
