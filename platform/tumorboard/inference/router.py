"""The stage after the first wave: which further members to run, and how to weigh them all."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from safetensors.numpy import load_file

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import Panel, familiarity_file, knowledge_files, pictures_file
from tumorboard.ensemble.cascade import Focus, among, focus_on, regret
from tumorboard.ensemble.descriptor import Description
from tumorboard.ensemble.familiarity import Familiarity
from tumorboard.ensemble.fusion import fuse
from tumorboard.ensemble.knowledge_base import KnowledgeBase
from tumorboard.ensemble.router import route
from tumorboard.inference.members import MemberOutput
from tumorboard.inference.prediction import NearestCase

_NEAREST_SHOWN = 5


@dataclass(frozen=True)
class PredictOptions:
    all_members: bool = False
    explain: bool = False
    rtstruct: bool = False
    slices: str | None = None


@dataclass(frozen=True)
class RoutingDecision:
    """The router's decision for one task."""

    weights: dict[str, float]
    """The members to run. Zero is for a head's backbone."""
    further: list[str]
    """The networks that have yet to run."""
    focus: Focus | None
    """The part of the image that they should see."""
    ood_score: float
    """Above one for an unfamiliar scan."""
    missing_sequences: tuple[str, ...]
    descriptor: np.ndarray
    """The scan's place in the knowledge base."""
    nearby: tuple[np.ndarray, np.ndarray] | None
    """How good the answers for the cases there were, and their truth."""
    nearest: tuple[NearestCase, ...] = ()

    def part_of(self, image: np.ndarray) -> np.ndarray:
        return image[self.focus] if self.focus else image


class Router:
    def __init__(self, bundle: Bundle) -> None:
        self._panels = bundle.manifest.panels
        self.knowledge: dict[str, KnowledgeBase] = {}
        self._familiarity: dict[str, Familiarity] = {}
        self._pictures: dict[str, np.ndarray] = {}
        for panel in self._panels:
            task = panel.task.name
            if panel.known_cases:
                self.knowledge[task] = KnowledgeBase.load(*map(bundle.file, knowledge_files(task)))
            if familiarity_file(task) in bundle.manifest.checksums:
                self._familiarity[task] = Familiarity.load(bundle.file(familiarity_file(task)))
            if pictures_file(task) in bundle.manifest.checksums:
                self._pictures[task] = load_file(bundle.file(pictures_file(task)))["pictures"]

    def __call__(
        self,
        descriptors: Mapping[str, Description],
        member_outputs: Mapping[str, MemberOutput],
        options: PredictOptions,
    ) -> dict[str, RoutingDecision]:
        decisions: dict[str, RoutingDecision] = {
            panel.task.name: self._decide(
                panel, descriptors[panel.task.name], member_outputs, options
            )
            for panel in self._panels
        }
        if not options.explain:
            return decisions
        nearest = self._nearest(decisions)
        return {task: replace(one, nearest=nearest) for task, one in decisions.items()}

    def _decide(
        self,
        panel: Panel,
        description: Description,
        member_outputs: Mapping[str, MemberOutput],
        options: PredictOptions,
    ) -> RoutingDecision:
        task, focus = panel.task.name, None
        descriptor = description.statistics
        knowledge, familiarity = self.knowledge.get(task), self._familiarity.get(task)
        ood_score = float(familiarity.ood_score(descriptor)) if familiarity else 0.0
        if panel.described_by_answer:
            answers = [member_outputs[name].probabilities for name in panel.first_wave]
            mean = fuse(answers, np.full(len(answers), 1 / len(answers)))
            descriptor = panel.task.describe(mean, description.thumbnail)
        weights = route(panel.routing, knowledge, descriptor)
        if (cascade := panel.cascade) and ood_score <= 1 and not options.all_members:
            chosen = np.array([member.name in cascade.first_wave for member in panel.members])
            first = among(weights, chosen)
            fused = fuse(
                [member_outputs[name].probabilities for name in panel.first_wave],
                panel.routing.by_output(first)[chosen],
            )
            if cascade.most_need is None:
                focus = focus_on(fused, panel.preprocessing.window)
            else:
                need = panel.task.uncertainty(fused)
                if knowledge and cascade.regret_weight and need <= cascade.most_need:
                    need += cascade.regret_weight * regret(knowledge, descriptor, first)
                weights = first if need <= cascade.most_need else weights
        shares = weights.tolist()
        networks = [member.name for member in panel.networks_for(shares)]
        by_member = zip((member.name for member in panel.members), shares, strict=True)
        return RoutingDecision(
            weights={name: weight for name, weight in by_member if weight or name in networks},
            further=[name for name in networks if name not in panel.first_wave],
            focus=focus,
            ood_score=ood_score,
            nearby=knowledge.nearby(descriptor) if knowledge and panel.quality else None,
            missing_sequences=description.missing,
            descriptor=descriptor,
        )

    def _nearest(self, decisions: Mapping[str, RoutingDecision]) -> tuple[NearestCase, ...]:
        """Found by the lesion where a panel describes one, and labelled by the first panel."""
        first = self._panels[0]
        if not (labels := self.knowledge.get(first.task.name)):
            return ()
        alike = (
            one.task.name
            for one in self._panels
            if one.described_by_answer
            and np.array_equal(self.knowledge[one.task.name].patients, labels.patients)
        )
        task = next(alike, first.task.name)
        known, pictures = self.knowledge[task], self._pictures.get(task)
        cases, distances = known.neighbours(decisions[task].descriptor, _NEAREST_SHOWN)
        return tuple(
            NearestCase(
                first.task.summary(labels.amounts[case]),
                float(distance),
                None if pictures is None else pictures[case],
            )
            for case, distance in zip(cases, distances, strict=True)
        )
