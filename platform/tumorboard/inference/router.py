"""The stage after the first wave: which further members to hear, and how to weigh them all."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from safetensors.numpy import load_file

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import Panel, familiarity_file, knowledge_files, pictures_file
from tumorboard.ensemble.familiarity import Familiarity
from tumorboard.ensemble.fusion import fuse
from tumorboard.ensemble.knowledge_base import KnowledgeBase
from tumorboard.ensemble.router import route
from tumorboard.inference.cascade import Focus, among, focus_on, regret
from tumorboard.inference.members import Opinion
from tumorboard.inference.prediction import KnownCase

_NEAREST_SHOWN = 5


@dataclass(frozen=True)
class Wishes:
    all_members: bool = False
    explain: bool = False


@dataclass(frozen=True)
class Referral:
    """The router's decision for one task."""

    weights: dict[str, float]
    """The members to hear. Zero is for a head's backbone."""
    further: list[str]
    """The networks that have yet to run."""
    focus: Focus | None
    """The part of the image that they should see."""
    strangeness: float
    """Above one for an unfamiliar scan."""
    nearest: tuple[KnownCase, ...]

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
        self, descriptors: Mapping[str, np.ndarray], opinions: Mapping[str, Opinion], wishes: Wishes
    ) -> dict[str, Referral]:
        return {
            panel.task.name: self._refer(panel, descriptors[panel.task.name], opinions, wishes)
            for panel in self._panels
        }

    def _refer(
        self, panel: Panel, descriptor: np.ndarray, opinions: Mapping[str, Opinion], wishes: Wishes
    ) -> Referral:
        task, focus = panel.task.name, None
        knowledge, familiarity = self.knowledge.get(task), self._familiarity.get(task)
        strangeness = float(familiarity.strangeness(descriptor)) if familiarity else 0.0
        weights = route(panel.routing, knowledge, descriptor)
        if (cascade := panel.cascade) and strangeness <= 1 and not wishes.all_members:
            chosen = np.array([member.name in cascade.first_wave for member in panel.members])
            first = among(weights, chosen)
            fused = fuse([opinions[name].probabilities for name in panel.first_wave], first[chosen])
            if cascade.most_need is None:
                focus = focus_on(fused, panel.preprocessing.window)
            else:
                need = panel.task.doubt(fused)
                if knowledge and cascade.regret_weight and need <= cascade.most_need:
                    need += cascade.regret_weight * regret(knowledge, descriptor, first)
                weights = first if need <= cascade.most_need else weights
        shares = weights.tolist()
        networks = [member.name for member in panel.networks_for(shares)]
        heard = zip((member.name for member in panel.members), shares, strict=True)
        return Referral(
            weights={name: weight for name, weight in heard if weight or name in networks},
            further=[name for name in networks if name not in panel.first_wave],
            focus=focus,
            strangeness=strangeness,
            nearest=self._nearest(panel, descriptor) if wishes.explain and knowledge else (),
        )

    def _nearest(self, panel: Panel, descriptor: np.ndarray) -> tuple[KnownCase, ...]:
        knowledge, pictures = self.knowledge[panel.task.name], self._pictures.get(panel.task.name)
        return tuple(
            KnownCase(
                panel.task.summary(knowledge.amounts[case]),
                float(distance),
                None if pictures is None else pictures[case],
            )
            for case, distance in zip(
                *knowledge.neighbours(descriptor, _NEAREST_SHOWN), strict=True
            )
        )
