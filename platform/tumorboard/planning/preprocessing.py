"""Choosing resolution, window and intensity handling from the training cases alone."""

import math
from collections.abc import Sequence

import numpy as np

from tumorboard.datasets.audit import Audit
from tumorboard.datasets.audited import AuditedCase
from tumorboard.errors import TumorboardError
from tumorboard.planning.planner import Planner
from tumorboard.preprocess.intensity import thinned
from tumorboard.preprocess.preprocessing import Preprocessing
from tumorboard.scans import GREY, Channels, read_scan
from tumorboard.tasks import Task
from tumorboard.training.options import PreprocessOptions

_AIR_IN_HOUNSFIELD = -500
_CASES_FOR_CT_WINDOW = 8


def choose_preprocessing(
    audit: Audit,
    task: Task,
    training: Sequence[AuditedCase],
    options: PreprocessOptions,
    planner: Planner,
    patched: bool = False,
) -> Preprocessing:
    """`patched` says that every member has a `patch`, so a large window costs training nothing."""
    spacing, hardware = None, planner.hardware
    if audit.dimensions == 2:
        window: tuple[int, ...] = (planner.picture_side(),) * 2
    elif task.sliding_window:
        # On a small budget, more steps are worth more than a finer or a wider view.
        ample = planner.device_seconds > 3600
        most_voxels = 40e6 if hardware.gpus else 1.3e6 if patched and not ample else 4e6
        spacing = options.spacing or _spacing(training, most_voxels)
        side = 128 if hardware.gpus or patched else 72 if ample else 48
        window = _window(_sizes_in_mm(training, spacing) / spacing, side, patched)
    else:
        sizes = _sizes_in_mm(training, (1, 1, 1))
        window = _window(sizes / sizes.max() * max(max(one.extent) for one in training), 64)
    if isinstance(options.size, int):
        window = (options.size,) * audit.dimensions
    elif options.size:
        if len(options.size) != audit.dimensions:
            raise TumorboardError(
                f"preprocess.size has {len(options.size)} sides; the scans have {audit.dimensions}."
            )
        window = options.size
    is_ct = np.mean([_looks_like_ct(one) for one in training]) > 0.5
    return Preprocessing(
        channels=Channels(names=GREY) if options.grey else audit.channels,
        steps=options.steps,
        window=window,
        spacing=spacing,
        crop=options.crop is not False,
        ct_window=options.ct_window or (_ct_window(audit, task, training) if is_ct else None),
    )


def choose_patch(
    preprocessing: Preprocessing, training: Sequence[AuditedCase], multiple: int
) -> tuple[int, ...] | None:
    """A window that holds most small volumes whole is half padding, which teaches nothing."""
    if not (spacing := preprocessing.spacing):
        return None
    typical = np.median(_sizes_in_mm(training, spacing) / spacing, 0)
    sides = multiple * np.maximum(2, typical // multiple).astype(int)
    return tuple(np.minimum(sides, preprocessing.window).tolist())


def _sizes_in_mm(training: Sequence[AuditedCase], unknown: Sequence[float]) -> np.ndarray:
    return np.array([np.multiply(one.extent, one.spacing or unknown) for one in training], float)


def _spacing(training: Sequence[AuditedCase], most_voxels: float) -> tuple[float, ...]:
    """The median spacing, with its finest axes coarsened until a typical scan is affordable."""
    spacing = np.median([one.spacing for one in training if one.spacing] or [(1, 1, 1)], 0)
    size = np.median(_sizes_in_mm(training, spacing.tolist()), 0)
    while np.prod(size / spacing) > most_voxels:
        spacing = np.maximum(spacing, spacing.min() * 1.05)
    return tuple(spacing.round(4).clip(1e-4).tolist())


def _window(sizes: np.ndarray, cube_side: int, whole: bool = False) -> tuple[int, ...]:
    """Holds most scans whole, or else is trimmed on its longest sides to the size of the cube."""
    # A scan that overflows a window as large as itself costs twice as much.
    step, margin = (16, 1.08) if whole else (8, 1)
    sizes_to_hold = margin * np.quantile(sizes, 0.9, 0)
    sides = np.maximum(16, step * np.ceil(sizes_to_hold / step)).astype(int)
    while sides.prod() > cube_side**3:
        sides[sides.argmax()] -= step
    return tuple(sides.tolist())


def _looks_like_ct(case: AuditedCase) -> bool:
    if case.modality:
        return case.modality == "CT"
    lowest, highest = case.intensity_range
    return -4000 < lowest < -900 and highest > 0


def _ct_window(audit: Audit, task: Task, training: Sequence[AuditedCase]) -> tuple[float, float]:
    """The Hounsfield range of the labelled voxels, or of the body, widened to keep context."""
    values = []
    for audited in training[:: math.ceil(len(training) / _CASES_FOR_CT_WINDOW)]:
        scan = read_scan(audited.case.source)
        image = audit.channels.bind(scan)[0]
        chosen = task.truth(audited.case, scan, audit)[: len(task.outputs)].any(0)
        share = 0.005 if chosen.shape == image.shape else 0.1
        if chosen.shape != image.shape or not chosen.any():
            chosen = image > min(_AIR_IN_HOUNSFIELD, image.mean())
        values.append(thinned(image[chosen]))
    low, high = np.quantile(np.concatenate(values), [share, 1 - share]).tolist()
    margin = max(80.0, 0.25 * (high - low))
    return round(low - margin, 1), round(high + margin, 1)
