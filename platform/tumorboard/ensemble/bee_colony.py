"""Feature selection by an artificial bee colony (Karaboga 2005)."""

from collections.abc import Callable

import numpy as np

_NEIGHBOURS = 5
_COST_OF_ALL_FEATURES = 0.02
_MOST_CASES = 500


class Colony:
    """Minimises a cost of zero or more over the unit cube. Each food source is one point in it."""

    def __init__(
        self, cost: Callable[[np.ndarray], float], size: int, sources: int, patience: int, seed: int
    ) -> None:
        self._cost, self._patience = cost, patience
        self._random = np.random.default_rng(seed)
        self.sources = self._random.random((sources, size))
        self.costs = np.array([cost(source) for source in self.sources])
        self.failures = np.zeros(sources, int)
        self.best, self.best_cost = self.sources[self.costs.argmin()].copy(), self.costs.min()

    def cycle(self) -> None:
        count = len(self.sources)
        for employed in range(count):
            self._forage(employed)
        for onlooker in self._random.choice(count, count, p=self.attraction()):
            self._forage(onlooker)
        if self.failures.max() > self._patience:
            scouted: np.ndarray = self._random.random(len(self.best))
            self._settle(int(self.failures.argmax()), scouted, self._cost(scouted))

    def attraction(self) -> np.ndarray:
        """The chance that an onlooker picks each source."""
        fitness = 1 / (1 + self.costs)
        return fitness / fitness.sum()

    def _forage(self, source: int) -> None:
        count, size = self.sources.shape
        other = (source + self._random.integers(1, count)) % count
        axis, trial = self._random.integers(size), self.sources[source].copy()
        trial[axis] += self._random.uniform(-1, 1) * (trial[axis] - self.sources[other, axis])
        trial = trial.clip(0, 1)
        if (cost := self._cost(trial)) < self.costs[source]:
            self._settle(source, trial, cost)
        else:
            self.failures[source] += 1

    def _settle(self, source: int, point: np.ndarray, cost: float) -> None:
        self.sources[source], self.costs[source], self.failures[source] = point, cost, 0
        if cost < self.best_cost:
            self.best, self.best_cost = point, cost


def select_features(
    features: np.ndarray, labels: np.ndarray, patients: np.ndarray, seed: int, cycles: int = 150
) -> np.ndarray:
    """The columns with which a case's nearest cases of other patients best share its label."""
    cases = np.random.default_rng(seed).permutation(len(features))[:_MOST_CASES]
    features, labels, patients = features[cases], labels[cases], patients[cases]
    same_patient = np.where(patients[:, None] == patients, np.inf, 0)
    count = min(_NEIGHBOURS, len(cases) - 1)
    known: dict[bytes, float] = {}

    def cost(point: np.ndarray) -> float:
        chosen = _chosen(point)
        if (key := chosen.tobytes()) not in known:
            kept = features[:, chosen]
            distances = (kept**2).sum(1) - 2 * kept @ kept.T + same_patient
            nearest = distances.argpartition(count, 1)[:, :count]
            disagreeing = (labels[nearest] != labels[:, None]).mean()
            known[key] = disagreeing + _COST_OF_ALL_FEATURES * chosen.mean()
        return known[key]

    size = features.shape[1]
    colony = Colony(cost, size, sources=12, patience=max(20, 2 * size), seed=seed)
    for _ in range(cycles):
        colony.cycle()
    return np.flatnonzero(_chosen(colony.best))


def _chosen(point: np.ndarray) -> np.ndarray:
    return point >= min(0.5, point.max())
