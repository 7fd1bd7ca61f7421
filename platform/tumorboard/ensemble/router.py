"""Turning a scan's neighbours into member weights."""

import numpy as np

from tumorboard.ensemble.knowledge_base import KnowledgeBase
from tumorboard.schema import Record


class Routing(Record):
    weights: tuple[float, ...]
    """What the search found. A scan's own weights start from these."""
    strength: float = 0.0
    """How far the neighbours move them, per unit of loss. With zero they do not."""
    neighbours: int = 1


def lean(weights: np.ndarray, local_losses: np.ndarray, strength: float) -> np.ndarray:
    """Shift weight to the members that did best nearby. The last axis is the members."""
    regret = local_losses - local_losses.min(-1, keepdims=True)
    leaning = weights * np.exp(-np.minimum(strength * regret, 50))
    return leaning / leaning.sum(-1, keepdims=True)


def local_losses(knowledge: KnowledgeBase, neighbours: np.ndarray) -> np.ndarray:
    return knowledge.losses[neighbours].sum(0, dtype=float) / max(1, len(neighbours))


def route(routing: Routing, knowledge: KnowledgeBase | None, descriptor: np.ndarray) -> np.ndarray:
    weights = np.array(routing.weights)
    if knowledge is None or not routing.strength:
        return weights
    neighbours = knowledge.neighbours(descriptor, routing.neighbours)
    return lean(weights, local_losses(knowledge, neighbours), routing.strength)
