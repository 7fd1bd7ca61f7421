"""Fitting the ways of weighing one task's members: each alone, and each of the job's ensembles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tumorboard.ensemble.fusion import best_single, greedy_selection
from tumorboard.ensemble.knowledge_base import KnowledgeBase
from tumorboard.ensemble.router import Routing, route
from tumorboard.ensemble.rules import EnsembleSpec
from tumorboard.ensemble.samples import Samples
from tumorboard.ensemble.shrinkage import FEWEST_PATIENTS, Weights, fit_router, problems, shrink


@dataclass(frozen=True)
class Method:
    routing: Routing
    loss: float | None = None
    """On validation patients, each held out from the weights that scored them."""


@dataclass(frozen=True)
class WeightSearch:
    """With too few patients, rules that would be fitted give the plain mean."""

    members: Sequence[str]
    specs: Sequence[EnsembleSpec]
    samples: Samples | None = None

    def search_problems(self) -> list[Samples]:
        """What the genetic search must solve before `methods` can be called."""
        if not self.samples or self.samples.patient_count < FEWEST_PATIENTS:
            return []
        return [
            problem
            for spec in self.specs
            if spec.searches
            for problem in problems(self.samples.of_members(self._places(spec)))
        ]

    def methods(self, searched: Sequence[np.ndarray] = ()) -> dict[str, Method]:
        """By name. The first spec's comes last, and is the one that is served."""
        alone = zip(self.members, np.eye(len(self.members)), strict=True)
        methods = {name: self._fixed(weights) for name, weights in alone}
        answers = iter(searched)
        for spec in self.specs:
            methods |= self._fit(spec, answers if searched else None)
        served = self.specs[0].title
        return methods | {served: methods.pop(served)}

    @cached_property
    def knowledge(self) -> KnowledgeBase | None:
        if not (samples := self.samples):
            return None
        losses = np.stack([samples.case_losses(row) for row in np.eye(samples.members)], 1)
        return KnowledgeBase.build(
            samples.descriptors,
            samples.patients,
            losses=losses,
            misses=samples.misses,
            amounts=samples.amounts,
        )

    def _fit(self, spec: EnsembleSpec, answers: Iterator[np.ndarray] | None) -> dict[str, Method]:
        places = self._places(spec)
        spread = np.eye(len(self.members))[places]
        shares = np.array(spec.weights or [1.0] * len(places))
        given = shares / shares.sum() @ spread
        samples, knowledge = self.samples, self.knowledge
        if samples and spec.rule == "select":
            return {spec.title: self._selecting(spec, samples, given)}
        if not (samples and knowledge and answers and spec.searches):
            return {spec.title: self._fixed(given)}

        own = problems(samples.of_members(places))
        searched = Weights.of(samples, [next(answers) @ spread for _ in own])
        if spec.rule == "genetic":
            return {spec.title: self._fixed(*searched)}
        shrunk = shrink(samples, searched, given)
        rivals = {
            "plain mean": Weights(given, given),
            "best single": Weights.of(samples, [best_single(one) @ spread for one in own]),
            "greedy selection": Weights.of(
                samples, [greedy_selection(one) @ spread for one in own]
            ),
            "genetic search": searched,
            "genetic search, shrunk": shrunk,
        }
        routing, held_out = fit_router(samples, knowledge, samples.descriptors, shrunk)
        methods = {spec.qualified(name): self._fixed(*weights) for name, weights in rivals.items()}
        return methods | {spec.title: Method(routing, self._loss(held_out))}

    def _selecting(self, spec: EnsembleSpec, samples: Samples, eligible: np.ndarray) -> Method:
        routing = Routing(
            weights=tuple(eligible),
            neighbours=spec.neighbours,
            distance_weight=spec.distance_weight,
        )
        held_out = [
            route(routing, self.knowledge, descriptor, patient)
            for descriptor, patient in zip(samples.descriptors, samples.patients, strict=True)
        ]
        return Method(routing, self._loss(np.array(held_out)))

    def _fixed(self, weights: np.ndarray, held_out: np.ndarray | None = None) -> Method:
        loss = self._loss(weights if held_out is None else held_out)
        return Method(Routing(weights=tuple(weights)), loss)

    def _loss(self, weights: np.ndarray) -> float | None:
        return float(self.samples.patient_losses(weights).mean()) if self.samples else None

    def _places(self, spec: EnsembleSpec) -> list[int]:
        return [self.members.index(name) for name in spec.members or self.members]
