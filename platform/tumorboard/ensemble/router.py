"""Turning a scan's neighbours into member weights."""

import numpy as np

from tumorboard.ensemble.knowledge_base import KnowledgeBase
from tumorboard.schema import Record


class Routing(Record):
    weights: tuple[float, ...]
    """A scan's own weights start from these. A member with none never runs."""
    strength: float = 0.0
    """How far the neighbours move them, per unit of loss. With zero they do not."""
    neighbours: int = 1
    distance_weight: float | None = None
    """If set, the neighbours choose one member instead, and this is the cost of their distance."""
    emphasis: tuple[tuple[float, ...], ...] = ()
    """(members, outputs): what each member's weight is multiplied by, for each output."""

    def by_output(self, weights: np.ndarray) -> np.ndarray:
        if not self.emphasis:
            return weights
        emphasised = weights[:, None] * self.emphasis
        return emphasised / emphasised.sum(0)

    @property
    def selects(self) -> bool:
        return self.distance_weight is not None

    @property
    def varies(self) -> bool:
        return self.selects or self.strength > 0


def lean(weights: np.ndarray, local_losses: np.ndarray, strength: float) -> np.ndarray:
    """Shift weight to the members that did best nearby. The last axis is the members."""
    regret = local_losses - local_losses.min(-1, keepdims=True)
    leaning = weights * np.exp(-np.minimum(strength * regret, 50))
    return leaning / leaning.sum(-1, keepdims=True)


def local_losses(knowledge: KnowledgeBase, neighbours: np.ndarray) -> np.ndarray:
    return knowledge.losses[neighbours].sum(0, dtype=float) / max(1, len(neighbours))


def choose(losses: np.ndarray, distances: np.ndarray, distance_weight: float) -> int:
    """The member with the least loss + lambda * distance on any neighbour (EFDL's equation 11).

    `losses` is (neighbours, members). A tie goes to the member that did best over all of them.
    """
    least = (losses + distance_weight * distances[:, None]).min(0, initial=np.inf)
    return int(np.lexsort((losses.sum(0), least))[0])


def route(
    routing: Routing,
    knowledge: KnowledgeBase | None,
    descriptor: np.ndarray,
    not_of_patient: int | None = None,
) -> np.ndarray:
    weights = np.array(routing.weights)
    if knowledge is None or not routing.varies:
        return weights
    neighbours, distances = knowledge.neighbours(descriptor, routing.neighbours, not_of_patient)
    if routing.distance_weight is None:
        return lean(weights, local_losses(knowledge, neighbours), routing.strength)
    eligible = np.flatnonzero(weights)
    chosen = choose(knowledge.misses[neighbours][:, eligible], distances, routing.distance_weight)
    return np.eye(len(weights))[eligible[chosen]]
