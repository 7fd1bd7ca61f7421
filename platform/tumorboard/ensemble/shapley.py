"""Each member's Shapley contribution: the loss that it takes off, over all orders of joining."""

import itertools
import math
from functools import cache

import numpy as np

from tumorboard.ensemble.samples import LOSSES, Samples, patient_scales

_MOST_FOR_ALL = 10
_SAMPLED = 2000


def contributions(samples: Samples) -> np.ndarray:
    """A coalition answers with its plain mean, and the empty one guesses."""
    count = samples.members

    @cache
    def loss(coalition: frozenset[int]) -> float:
        if not coalition:
            return _loss_of_guessing(samples)
        return float(samples.mean_losses(np.eye(count)[[*coalition]].mean(0, keepdims=True))[0])

    gains = np.zeros(count)
    for size in range(count):
        for member in range(count):
            others = [other for other in range(count) if other != member]
            gains[member] += np.mean(
                [loss(joined) - loss(joined | {member}) for joined in _coalitions(others, size)]
            )
    return gains / count


def _loss_of_guessing(samples: Samples) -> float:
    """Of giving every scan the classes' shares, or an empty mask."""
    if len(samples.truth) > len(samples.patients):
        # Not from the rows, which were drawn where members err and so miss a lesion's inside.
        amounts = np.bincount(samples.patients, samples.amounts.sum(1))
        return float((amounts / patient_scales(amounts)).mean())
    shares = np.average(samples.truth, 0, samples.row_weights)
    losses = LOSSES[samples.loss](np.broadcast_to(shares, samples.truth.shape), samples.truth)
    return float(losses @ samples.row_weights / samples.patient_count)


def _coalitions(members: list[int], size: int) -> list[frozenset[int]]:
    """All of this size, or a sample where they are too many."""
    if len(members) < _MOST_FOR_ALL or math.comb(len(members), size) <= _SAMPLED // len(members):
        return list(map(frozenset, itertools.combinations(members, size)))
    random, count = np.random.default_rng(size), max(1, _SAMPLED // len(members) ** 2)
    return [frozenset(random.permutation(members)[:size].tolist()) for _ in range(count)]
