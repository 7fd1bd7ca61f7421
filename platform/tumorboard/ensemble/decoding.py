"""Choosing how fused probabilities become an answer: a mask's threshold and clean-up."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tumorboard.ensemble.fusion import fuse
from tumorboard.ensemble.predictions import OutOfFold
from tumorboard.ensemble.shrinkage import plainest_of_the_best
from tumorboard.scans.lesions import bounding_box
from tumorboard.scans.scan import Grid
from tumorboard.tasks.intervals import headline
from tumorboard.tasks.task import Task

_FAINT = 0.1
"""No decoding marks a voxel whose probabilities add up to less."""


def choose_decoding(
    options: Sequence[Task],
    predictions: OutOfFold,
    weights: Sequence[np.ndarray],
    spacing: tuple[float, ...] | None = None,
) -> tuple[Task, float]:
    """The first decoding of those that score best, and its score. `weights` are by case."""
    task, patients, chosen = options[0], predictions.patients, 0
    rows = np.array(list(predictions.map(partial(_count, options, spacing), weights)))
    if len(options) > 1:
        losses = [task.patient_losses(counts, patients) for counts in rows.swapaxes(0, 1)]
        chosen = plainest_of_the_best(np.array(losses))
    return options[chosen], float(headline(task.shares(rows[:, chosen], patients)))


def _count(
    options: Sequence[Task],
    spacing: tuple[float, ...] | None,
    members: list[np.ndarray],
    truth: np.ndarray,
    weights: np.ndarray,
) -> list[np.ndarray]:
    fused, real = fuse(members, weights), truth > 0.5
    if spacing and (either := (fused.sum(0) > _FAINT) | real.any(0)).any():
        block = (slice(None), *bounding_box(either))
        fused, real = fused[block], real[block]
    grid = Grid(real.shape[1:], spacing) if spacing else None
    return [one.count(one.cleaned(fused), real, grid, distances=False) for one in options]
