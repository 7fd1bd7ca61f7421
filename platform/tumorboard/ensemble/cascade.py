"""The parts of the rule that decides whether, and where, more members must run."""

from collections.abc import Sequence

import numpy as np

from tumorboard.ensemble.knowledge_base import KnowledgeBase
from tumorboard.scans.lesions import bounding_box
from tumorboard.schema import Record

Focus = tuple[slice, ...]
_NEIGHBOURS = 8
_FAINT = 0.05
_MARGIN_IN_WINDOWS = 0.2


class Cascade(Record):
    """When the first wave's answer is enough."""

    first_wave: tuple[str, ...]
    most_need: float | None
    """Above this the other members run. With None they always do, but only near the lesion."""
    regret_weight: float = 0.0
    """What the first wave lost on similar known cases adds to its uncertainty, by this much."""
    share_answered: float
    """Of the validation cases, by the first wave alone."""


def among(weights: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The weights with only the chosen members left."""
    return weights * chosen / (weights * chosen).sum()


def regret(
    knowledge: KnowledgeBase,
    descriptor: np.ndarray,
    weights: np.ndarray,
    patient: int | None = None,
) -> float:
    """How much more these members missed on similar known cases than the best member there."""
    misses = knowledge.misses[knowledge.neighbours(descriptor, _NEIGHBOURS, patient)[0]]
    return float((misses @ weights - misses.min(1)).sum() / max(1, len(misses)))


def focus_on(probabilities: np.ndarray, window: Sequence[int]) -> Focus | None:
    """A block round anything that might be a lesion. With nothing to go by, None: everywhere."""
    suspect = probabilities.max(0) > _FAINT
    if not suspect.any():
        return None
    block = []
    for found, width, side in zip(bounding_box(suspect), window, suspect.shape, strict=True):
        wanted = found.stop - found.start + 2 * round(_MARGIN_IN_WINDOWS * width)
        size = min(side, max(width, wanted))
        start = min(max(0, (found.start + found.stop - size) // 2), side - size)
        block.append(slice(int(start), int(start + size)))
    return (slice(None), *block)


def pasted(part: np.ndarray, focus: Focus, background: np.ndarray) -> np.ndarray:
    whole = background.copy()
    whole[focus] = part
    return whole
