"""Deciding how far to trust the searched weights and the router, by cross-validation over patients.

With few patients, fitted weights often lose to the plain mean. So each step away from the mean is
taken only as far as patients who had no say in it show a gain.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tumorboard.ensemble.knowledge_base import KnowledgeBase
from tumorboard.ensemble.router import Routing, lean, local_losses
from tumorboard.ensemble.samples import Samples

FEWEST_PATIENTS = 3
_FOLDS = 4
TRUSTS = (0.0, 0.25, 0.5, 0.75, 1.0)
_STRENGTHS = (0.5, 1.0, 2.0, 4.0, 8.0)
_NEIGHBOURHOODS = (32, 8)


class Weights(NamedTuple):
    overall: np.ndarray
    held_out: np.ndarray
    """For each case, the weights that were fitted without its patient."""

    @classmethod
    def of(cls, samples: Samples, by_problem: Sequence[np.ndarray]) -> "Weights":
        """From the answer to each of `problems`."""
        return cls(
            by_problem[0], np.array(by_problem[1:])[np.argmax(patient_folds(samples.patients), 0)]
        )


def problems(samples: Samples) -> list[Samples]:
    """All the samples, then all but each fold."""
    return [samples, *(samples.of_cases(~fold) for fold in patient_folds(samples.patients))]


def shrink(samples: Samples, searched: Weights, mean: np.ndarray) -> Weights:
    trials = [Weights(*(mean + trust * (one - mean) for one in searched)) for trust in TRUSTS]
    return trials[_plainest_of_the_best(samples, [trial.held_out for trial in trials])]


def fit_router(
    samples: Samples, knowledge: KnowledgeBase, descriptors: np.ndarray, weights: Weights
) -> tuple[Routing, np.ndarray]:
    """The routing, and the held-out weights that it gives each case."""
    nearest = [
        knowledge.neighbours(descriptor, max(_NEIGHBOURHOODS), not_of_patient=patient)[0]
        for descriptor, patient in zip(descriptors, samples.patients, strict=True)
    ]
    nearby = {
        count: np.array([local_losses(knowledge, cases[:count]) for cases in nearest])
        for count in _NEIGHBOURHOODS
    }
    overall = tuple(weights.overall)
    typical_gap = float(np.sqrt(knowledge.losses.var(1).mean())) + 1e-12
    routings = [Routing(weights=overall, neighbours=_NEIGHBOURHOODS[0])] + [
        Routing(weights=overall, strength=strength / typical_gap, neighbours=count)
        for strength in _STRENGTHS
        for count in _NEIGHBOURHOODS
    ]
    trials = [lean(weights.held_out, nearby[one.neighbours], one.strength) for one in routings]
    chosen = _plainest_of_the_best(samples, trials)
    return routings[chosen], trials[chosen]


def patient_folds(patients: np.ndarray) -> list[np.ndarray]:
    """For each fold, which of these patients are in it. They count from zero."""
    count = min(_FOLDS, patients.max() + 1)
    return [patients % count == fold for fold in range(count)]


def _plainest_of_the_best(samples: Samples, trials: Sequence[np.ndarray]) -> int:
    return plainest_of_the_best(np.array([samples.patient_losses(one) for one in trials]))


def plainest_of_the_best(losses: np.ndarray) -> int:
    """The first row of (trials, patients) within one standard error of the best, paired."""
    behind = losses - losses[losses.mean(1).argmin()]
    standard_error = behind.std(1, ddof=1) / np.sqrt(losses.shape[1])
    return int(np.argmax(behind.mean(1) <= standard_error + 1e-4 * abs(losses.mean(1).min())))
