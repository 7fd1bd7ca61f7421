"""Weighted fusion, and the simple weightings that the search is compared with."""

from collections.abc import Sequence
from functools import reduce
from itertools import compress

import numpy as np

from tumorboard.ensemble.samples import Samples

_GREEDY_PICKS = 20
_LEAST_WEIGHT_TO_DISSENT = 0.1


def fuse(members: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """`weights` are (members,), or (members, outputs)."""
    shares = zip(members, weights.astype(members[0].dtype), strict=True)
    return reduce(np.add, ((member.T * weight).T for member, weight in shares if weight.any()))


def with_a_say(members: Sequence[np.ndarray], weights: np.ndarray) -> list[np.ndarray]:
    overall = weights.reshape(len(members), -1).mean(1)
    return list(compress(members, overall >= min(_LEAST_WEIGHT_TO_DISSENT, overall.max() / 2)))


def best_single(samples: Samples) -> np.ndarray:
    alone = np.eye(samples.members)
    return alone[samples.mean_losses(alone).argmin()]


def greedy_selection(samples: Samples) -> np.ndarray:
    """Forward selection with replacement (Caruana et al. 2004), stopped at its best point."""
    alone = np.eye(samples.members)
    picks = np.zeros(samples.members)
    path = []
    for count in range(1, _GREEDY_PICKS + 1):
        picks = picks + alone[samples.mean_losses((picks + alone) / count).argmin()]
        path.append(picks / count)
    return path[samples.mean_losses(np.array(path)).argmin()]
