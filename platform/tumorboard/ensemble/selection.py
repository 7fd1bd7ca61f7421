"""Deciding how far to trust the searched weights and the router, by cross-validation over patients.

With few patients, fitted weights often lose to the plain mean. So each step away from the mean is
taken only as far as patients who had no say in it show a gain.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tumorboard.ensemble.evidence import Evidence
from tumorboard.ensemble.fusion import best_single, equal_weights, greedy_selection
from tumorboard.ensemble.knowledge_base import KnowledgeBase
from tumorboard.ensemble.router import Routing, lean, local_losses

_FOLDS = 4
_TRUSTS = (0.0, 0.25, 0.5, 0.75, 1.0)
_STRENGTHS = (0.5, 1.0, 2.0, 4.0, 8.0)
_NEIGHBOURHOODS = (32, 8)
_FEWEST_PATIENTS = 3

ROUTED = "routed"


@dataclass(frozen=True)
class Ensemble:
    routing: Routing
    knowledge: KnowledgeBase | None
    rivals: dict[str, np.ndarray]
    """The fixed weightings that the routed one is compared with."""
    losses: dict[str, float]
    """On validation patients, each held out from the weights that scored them."""

    @classmethod
    def plain(cls, members: Sequence[str]) -> "Ensemble":
        """The mean, for when there is nothing to fit on."""
        weights = equal_weights(len(members))
        alone = dict(zip(members, np.eye(len(members)), strict=True))
        return cls(Routing(weights=tuple(weights)), None, alone | {"plain mean": weights}, {})


def search_problems(evidence: Evidence) -> list[Evidence]:
    """What the search must solve: all the evidence, then all but each fold."""
    return [evidence, *(evidence.of_cases(~fold) for fold in _folds(evidence))]


def fit_ensemble(
    members: Sequence[str],
    evidence: Evidence,
    descriptors: np.ndarray,
    searched: Sequence[np.ndarray],
) -> Ensemble:
    """`searched` has the best weights for each of `search_problems`."""
    plain = Ensemble.plain(members)
    mean = equal_weights(evidence.members)
    member_losses = np.stack([evidence.case_losses(row) for row in np.eye(evidence.members)], 1)
    knowledge = KnowledgeBase.build(descriptors, member_losses, evidence.patients)
    if evidence.patient_count < _FEWEST_PATIENTS:
        losses = {name: _loss(evidence, weights) for name, weights in plain.rivals.items()}
        return Ensemble(plain.routing, knowledge, plain.rivals, losses)

    trials = [mean + trust * (_held_out(evidence, searched[1:]) - mean) for trust in _TRUSTS]
    chosen = _plainest_of_the_best(evidence, trials)
    weights = mean + _TRUSTS[chosen] * (searched[0] - mean)
    routing, routed = _fit_router(evidence, knowledge, descriptors, weights, trials[chosen])

    rivals, held_out = dict(plain.rivals), dict(plain.rivals)
    rules: dict[str, Callable[[Evidence], np.ndarray]] = {
        "best single": best_single,
        "greedy selection": greedy_selection,
    }
    problems = search_problems(evidence)
    for name, rule in rules.items():
        rivals[name] = rule(evidence)
        held_out[name] = _held_out(evidence, [rule(problem) for problem in problems[1:]])
    rivals |= {"genetic search": searched[0], "genetic search, shrunk": weights}
    held_out |= {"genetic search": trials[-1], "genetic search, shrunk": trials[chosen]}
    losses = {name: _loss(evidence, used) for name, used in (held_out | {ROUTED: routed}).items()}
    return Ensemble(routing, knowledge, rivals, losses)


def _fit_router(
    evidence: Evidence,
    knowledge: KnowledgeBase,
    descriptors: np.ndarray,
    weights: np.ndarray,
    held_out_weights: np.ndarray,
) -> tuple[Routing, np.ndarray]:
    nearest = [
        knowledge.neighbours(descriptor, max(_NEIGHBOURHOODS), not_of_patient=patient)
        for descriptor, patient in zip(descriptors, evidence.patients, strict=True)
    ]
    nearby = {
        count: np.array([local_losses(knowledge, cases[:count]) for cases in nearest])
        for count in _NEIGHBOURHOODS
    }
    typical_gap = float(np.sqrt(knowledge.losses.var(1).mean())) + 1e-12
    routings = [Routing(weights=tuple(weights), neighbours=_NEIGHBOURHOODS[0])] + [
        Routing(weights=tuple(weights), strength=strength / typical_gap, neighbours=count)
        for strength in _STRENGTHS
        for count in _NEIGHBOURHOODS
    ]
    trials = [lean(held_out_weights, nearby[one.neighbours], one.strength) for one in routings]
    chosen = _plainest_of_the_best(evidence, trials)
    return routings[chosen], trials[chosen]


def _folds(evidence: Evidence) -> list[np.ndarray]:
    if evidence.patient_count < _FEWEST_PATIENTS:
        return []
    count = min(_FOLDS, evidence.patient_count)
    return [evidence.patients % count == fold for fold in range(count)]


def _held_out(evidence: Evidence, weights_by_fold: Sequence[np.ndarray]) -> np.ndarray:
    """For each case, the weights that were fitted without its patient."""
    return np.array(weights_by_fold)[np.argmax(_folds(evidence), 0)]


def _plainest_of_the_best(evidence: Evidence, trials: Sequence[np.ndarray]) -> int:
    """The first trial within one standard error of the best, paired by patient."""
    losses = np.array([evidence.patient_losses(weights) for weights in trials])
    behind = losses - losses[losses.mean(1).argmin()]
    standard_error = behind.std(1, ddof=1) / np.sqrt(evidence.patient_count)
    return int(np.argmax(behind.mean(1) <= standard_error + 1e-12))


def _loss(evidence: Evidence, weights: np.ndarray) -> float:
    return float(evidence.patient_losses(weights).mean())
