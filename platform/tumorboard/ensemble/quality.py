"""How good an answer is likely to be, and how low that may fall before it goes to review."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tumorboard.ensemble.fusion import fuse, with_a_say
from tumorboard.ensemble.knowledge_base import KnowledgeBase
from tumorboard.ensemble.predictions import OutOfFold
from tumorboard.schema import Record
from tumorboard.tasks.task import Task

# The pull toward the task's prior, as the squared error of one patient.
_PULL = 0.02


class Quality(Record):
    parameters: tuple[float, ...]
    """For the task's `expected_quality`."""
    review_below: float


def measure_quality(
    task: Task, predictions: OutOfFold, weights: Sequence[np.ndarray]
) -> tuple[list[np.ndarray], np.ndarray]:
    """For each held-out case, the signs of its answer's quality, and the true quality."""
    signs, qualities = zip(*predictions.map(partial(_measured, task), weights), strict=True)
    return list(signs), np.array(qualities, np.float32)


def _measured(
    task: Task, members: list[np.ndarray], truth: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    fused = task.cleaned(fuse(members, weights))
    signs = task.quality_signs(fused, with_a_say(members, weights))
    return signs, task.quality(task.count(fused, truth > 0.5))


def fit_quality(
    task: Task, signs: Sequence[np.ndarray], knowledge: KnowledgeBase, descriptors: np.ndarray
) -> Quality:
    """A case's own patient is never among its neighbours, and each patient counts alike."""
    from scipy.optimize import least_squares

    patients, prior = knowledge.patients, np.array(task.quality_prior)
    nearby = [*map(knowledge.nearby, descriptors, patients)]
    shares = np.bincount(patients)[patients] ** -0.5

    def expected(parameters: np.ndarray) -> np.ndarray:
        cases = zip(signs, nearby, strict=True)
        return np.array([task.expected_quality(own, [*parameters], *near) for own, near in cases])

    def errors(parameters: np.ndarray) -> np.ndarray:
        pull = _PULL**0.5 * (parameters - prior)
        return np.append(shares * (expected(parameters) - knowledge.qualities), pull)

    fitted = prior
    if prior.size:
        fitted = least_squares(errors, prior, bounds=(0, 5 * prior), max_nfev=8).x.round(4)
    limit = np.clip(np.quantile(expected(fitted), task.review_share), *task.review_limits)
    return Quality(parameters=tuple(fitted), review_below=round(float(limit), 4))
