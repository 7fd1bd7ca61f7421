"""Fitting the ways of weighing one task's members: each alone, and each of the job's ensembles."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tumorboard.ensemble.fusion import best_single, greedy_selection
from tumorboard.ensemble.genetic import SearchProblem
from tumorboard.ensemble.joint_search import JointProblem
from tumorboard.ensemble.knowledge_base import KnowledgeBase
from tumorboard.ensemble.router import Routing, route
from tumorboard.ensemble.rules import EnsembleSpec
from tumorboard.ensemble.samples import Samples
from tumorboard.ensemble.shrinkage import FEWEST_PATIENTS, Weights, fit_router, problems, shrink
from tumorboard.tasks.task import Task


@dataclass(frozen=True)
class Method:
    routing: Routing
    loss: float | None = None
    """On validation patients, each held out from the weights that scored them."""
    task: Task | None = None
    """With this method's own decoding, if it has one."""


@dataclass(frozen=True)
class WeightSearch:
    """With too few patients, rules that would be fitted give the plain mean."""

    members: Sequence[str]
    specs: Sequence[EnsembleSpec]
    samples: Samples | None = None
    joint: JointProblem | None = None
    """What `routed` searches in place of the weights alone, if the task has a decoding."""

    def search_problems(self) -> list[SearchProblem]:
        """What the genetic search must solve before `methods` can be called."""
        if not self.samples or self.samples.patient_count < FEWEST_PATIENTS:
            return []
        return [
            problem
            for spec in self.specs
            if spec.searches
            for problem in self._problems(spec, self.samples)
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
        found = [next(answers) for _ in own]
        if joint := self._joint(spec):
            searched, shrunk, plain = (
                self._jointly(samples, joint, [joint.shrunk(one, trust) for one in found], spread)
                for trust in (1, joint.trust(found), 0)
            )
        else:
            weights = Weights.of(samples, [one @ spread for one in found])
            searched, shrunk, plain = (
                (one, self._fixed(*one))
                for one in (weights, shrink(samples, weights, given), Weights(given, given))
            )
        if spec.rule == "genetic":
            return {spec.title: searched[1]}

        def simple(rule: Callable[[Samples], np.ndarray]) -> Method:
            return self._fixed(*Weights.of(samples, [rule(one) @ spread for one in own]))

        rivals = {
            "plain mean": plain[1],
            "best single": simple(best_single),
            "greedy selection": simple(greedy_selection),
            "genetic search": searched[1],
            "genetic search, shrunk": shrunk[1],
        }
        routing, held_out = fit_router(samples, knowledge, samples.descriptors, shrunk[0])
        routing = routing.model_copy(update={"emphasis": shrunk[1].routing.emphasis})
        methods = {spec.qualified(name): method for name, method in rivals.items()}
        return methods | {spec.title: Method(routing, self._loss(held_out), shrunk[1].task)}

    def _joint(self, spec: EnsembleSpec) -> JointProblem | None:
        searches = spec.rule == "routed" and len(self._places(spec)) > 1
        return self.joint.of_members(self._places(spec)) if self.joint and searches else None

    def _problems(self, spec: EnsembleSpec, samples: Samples) -> Sequence[SearchProblem]:
        joint = self._joint(spec)
        return joint.problems() if joint else problems(samples.of_members(self._places(spec)))

    def _jointly(
        self, samples: Samples, joint: JointProblem, genes: Sequence[np.ndarray], spread: np.ndarray
    ) -> tuple[Weights, Method]:
        by_output = [spread.T @ joint.weights(one) for one in genes]
        weights = Weights.of(samples, [one.mean(1) for one in by_output])
        emphasis = (by_output[0] / weights.overall[:, None].clip(1e-9)).round(4)
        routing = Routing(
            weights=tuple(weights.overall),
            emphasis=tuple(map(tuple, emphasis)) if np.ptp(emphasis, 1).any() else (),
        )
        return weights, Method(routing, self._loss(weights.held_out), joint.task(genes[0]))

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
