"""Each member's Shapley contribution: the loss that it takes off, over all orders of joining."""

import itertools
import math
from functools import cache

import numpy as np

from tumorboard.ensemble.samples import Samples

_MOST_FOR_ALL = 10
_SAMPLED = 2000


def contributions(samples: Samples) -> np.ndarray:
    """Against the average member, so that they sum to zero. A coalition gives its plain mean.

    Whatever no member at all would lose adds the same to each value, and would dwarf the rest.
    """
    count = samples.members

    @cache
    def loss(coalition: frozenset[int]) -> float:
        if not coalition:
            return 0.0
        return float(samples.mean_losses(np.eye(count)[[*coalition]].mean(0, keepdims=True))[0])

    gains = np.zeros(count)
    for size in range(count):
        for member in range(count):
            others = [other for other in range(count) if other != member]
            gains[member] += np.mean(
                [loss(joined) - loss(joined | {member}) for joined in _coalitions(others, size)]
            )
    return (gains - gains.mean()) / count


def _coalitions(members: list[int], size: int) -> list[frozenset[int]]:
    """All of this size, or a sample where they are too many."""
    if len(members) < _MOST_FOR_ALL or math.comb(len(members), size) <= _SAMPLED // len(members):
        return list(map(frozenset, itertools.combinations(members, size)))
    random, count = np.random.default_rng(size), max(1, _SAMPLED // len(members) ** 2)
    return [frozenset(random.permutation(members)[:size].tolist()) for _ in range(count)]
