"""Each member's Shapley contribution: the loss that it takes off, over all orders of joining."""

import itertools
from functools import cache

import numpy as np

from tumorboard.ensemble.evidence import LOSSES, Evidence

_MOST_FOR_ALL_ORDERS = 6
_SAMPLED_ORDERS = 60


def contributions(evidence: Evidence) -> np.ndarray:
    """A coalition answers with its plain mean, and the empty one with the mean truth."""
    count = evidence.members
    prior = np.average(evidence.truth, 0, evidence.row_weights)
    guesses = LOSSES[evidence.loss](np.broadcast_to(prior, evidence.truth.shape), evidence.truth)

    @cache
    def loss(coalition: frozenset[int]) -> float:
        if not coalition:
            return float(guesses @ evidence.row_weights / evidence.patient_count)
        return float(evidence.mean_losses(np.eye(count)[[*coalition]].mean(0, keepdims=True))[0])

    if count <= _MOST_FOR_ALL_ORDERS:
        orders = [list(order) for order in itertools.permutations(range(count))]
    else:
        # Each member leads equally often, because the leader takes most of the credit.
        random = np.random.default_rng(0)
        drawn = [random.permutation(count) for _ in range(max(1, _SAMPLED_ORDERS // count))]
        orders = [np.roll(order, shift).tolist() for order in drawn for shift in range(count)]
    gains = np.zeros(count)
    for order in orders:
        gains[order] -= np.diff([loss(frozenset(order[:size])) for size in range(count + 1)])
    return gains / len(orders)
