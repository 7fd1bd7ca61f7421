"""Weighted fusion, and the simple weightings that the search is compared with."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from tumorboard.ensemble.evidence import Evidence

_GREEDY_PICKS = 20


def fuse(members: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    shares = zip(members, weights.tolist(), strict=True)
    return reduce(np.add, (weight * member for member, weight in shares if weight))


def best_single(evidence: Evidence) -> np.ndarray:
    alone = np.eye(evidence.members)
    return alone[evidence.mean_losses(alone).argmin()]


def greedy_selection(evidence: Evidence) -> np.ndarray:
    """Forward selection with replacement (Caruana et al. 2004), stopped at its best point."""
    alone = np.eye(evidence.members)
    picks = np.zeros(evidence.members)
    path = []
    for count in range(1, _GREEDY_PICKS + 1):
        picks = picks + alone[evidence.mean_losses((picks + alone) / count).argmin()]
        path.append(picks / count)
    return path[evidence.mean_losses(np.array(path)).argmin()]
