"""Judging a mask without the truth: by its soft edges, the members' agreement and similar cases."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

PRIOR = (1.3, 0.4, 0.01, 0.1)
"""What soft edges, disagreement and every mask cost in Dice; and the say of similar cases."""
_NEGLIGIBLE = 0.02


def mask_signs(
    fused: np.ndarray, members: Sequence[np.ndarray], thresholds: np.ndarray
) -> np.ndarray:
    """For each region: whether it is marked, its peak, and two estimates of the Dice lost.

    The first is right if the probabilities are. The second is the members' loss against each other.
    """
    rows = []
    for region, threshold in enumerate(thresholds):
        near = fused[region] > _NEGLIGIBLE
        chances = fused[region][near]
        marked = chances > threshold
        soft = _lost(chances, marked)
        opinions = [member[region][near] > threshold for member in members]
        disputes = [_lost(*pair) for pair in combinations(opinions, 2)] or [soft]
        peak = min(1, fused[region].max() / threshold)
        rows.append((marked.any(), peak, soft, np.mean(disputes)))
    return np.array(rows)


def _lost(one: np.ndarray, other: np.ndarray) -> float:
    return float(1 - 2 * (one * other).sum() / max(1, one.sum() + other.sum()))


def expected_dice(
    signs: np.ndarray, costs: Sequence[float], dice_nearby: np.ndarray, marked_nearby: np.ndarray
) -> float:
    """The mean over regions. That of an empty mask is the chance that it is rightly empty."""
    marked, peaks, soft, disputed = signs.T
    missed = 0.5 * peaks * (1 - marked)
    if not marked.any():
        had_lesions = (marked_nearby.sum() + 0.25) / (len(marked_nearby) + 0.5)
        return float(1 - max(missed.max(), had_lesions))
    lost = (costs[0] * soft + costs[1] * disputed + costs[2]).clip(0, 1)
    own = (1 - lost) @ marked / (marked + missed).sum()
    return float(own + costs[3] * (dice_nearby - own).sum() / max(1, len(dice_nearby)))
