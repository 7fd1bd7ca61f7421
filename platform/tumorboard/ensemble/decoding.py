"""Choosing how fused probabilities become an answer: a mask's threshold and clean-up."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tumorboard.ensemble.fusion import fuse
from tumorboard.ensemble.predictions import OutOfFold
from tumorboard.ensemble.shrinkage import plainest_of_the_best
from tumorboard.tasks.intervals import headline
from tumorboard.tasks.task import Task


def choose_decoding(
    options: Sequence[Task], predictions: OutOfFold, weights: Sequence[np.ndarray]
) -> tuple[Task, float]:
    """The plainest decoding of those that score best, and its score. `weights` are by case."""
    rows = np.array(list(predictions.map(partial(_count, options), weights)))
    shares = [options[0].shares(counts, predictions.patients) for counts in rows.swapaxes(0, 1)]
    chosen = 0
    if len(options) > 1:
        chosen = plainest_of_the_best(np.array([(below - above).sum(1) for above, below in shares]))
    return options[chosen], float(headline(shares[chosen]))


def _count(
    options: Sequence[Task], members: list[np.ndarray], truth: np.ndarray, weights: np.ndarray
) -> list[np.ndarray]:
    fused, real = fuse(members, weights), truth > 0.5
    return [option.count(fused, real) for option in options]
