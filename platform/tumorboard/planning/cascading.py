"""Fitting the rule by which a cheap first wave of members answers alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tumorboard.bundles.manifest import Cascade
from tumorboard.ensemble.evidence import Evidence
from tumorboard.ensemble.fusion import fuse
from tumorboard.ensemble.knowledge_base import KnowledgeBase
from tumorboard.inference.cascade import among, focus_on, pasted, regret
from tumorboard.inference.windows import count_windows
from tumorboard.planning.validation import Hearings
from tumorboard.tasks import Task
from tumorboard.tasks.intervals import headline, resampled

FEWEST_PATIENTS = 6
_MOST_WAVES = 3
_REGRET_WEIGHTS = (0.0, 0.5, 2.0)
# Past this, that validation saw no harm would be luck.
_MOST_NEED = 0.3
_STEPS = 20
_LEAST_SAVING = 0.05


@dataclass(frozen=True)
class CascadeSearch:
    task: Task
    window: tuple[int, ...]
    names: Sequence[str]
    costs: np.ndarray
    weights: Sequence[np.ndarray]
    """The members' weights for each case of the evidence."""
    evidence: Evidence
    knowledge: KnowledgeBase
    hearings: Hearings

    def best(self) -> Cascade | None:
        """The rule that saves most work within the task's tolerance, if any saves enough."""
        used = np.flatnonzero(self.weights[0])
        if len(used) < 2 or len(set(self.hearings.patients)) < FEWEST_PATIENTS:
            return None
        order = used[self.costs[used].argsort(kind="stable")]
        waves = [np.isin(np.arange(len(self.costs)), order[:n]) for n in range(1, len(order))]
        # A volume nearly always has a doubtful part, so every member sees that part of it.
        fit = self._focusing if self.task.dense and len(self.window) == 3 else self._stopping
        found = [
            (spared * self.costs[used][~wave[used]].sum() / self.costs[used].sum(), cascade)
            for wave in waves[:_MOST_WAVES]
            for spared, cascade in fit(wave)
        ]
        saving, cascade = max(found, key=lambda pair: pair[0], default=(0, None))
        return cascade if saving >= _LEAST_SAVING else None

    def _stopping(self, wave: np.ndarray) -> list[tuple[float, Cascade]]:
        """For each weight on the neighbours' regret, the share of cases spared, and the rule."""
        rows = []
        for case, (heard, truth) in zip(self.hearings.cases, self.hearings, strict=True):
            first = among(self.weights[case], wave)
            early, late = fuse(heard, first), fuse(heard, self.weights[case])
            descriptor, patient = self.evidence.descriptors[case], self.evidence.patients[case]
            rows.append(
                (
                    self.task.doubt(early),
                    regret(self.knowledge, descriptor, first, patient),
                    self.task.tally(early, truth),
                    self.task.tally(late, truth),
                )
            )
        doubts, regrets, alone, together = map(np.array, zip(*rows, strict=True))
        found = []
        for regret_weight in _REGRET_WEIGHTS:
            needs, best = doubts + regret_weight * regrets, None
            for limit in np.quantile(needs, np.arange(1, _STEPS + 1) / _STEPS).clip(0, _MOST_NEED):
                stops = needs <= limit
                if not self._holds(np.where(stops[:, None, None], alone, together), together):
                    break
                best = self._rule(wave, float(limit), regret_weight, stops.mean())
            found += [(best.share_answered, best)] if best else []
        return found

    def _focusing(self, wave: np.ndarray) -> list[tuple[float, Cascade]]:
        rows = []
        for case, (heard, truth) in zip(self.hearings.cases, self.hearings, strict=True):
            early = fuse(heard, among(self.weights[case], wave))
            late = fuse(heard, self.weights[case])
            focus = focus_on(early, self.window) or (slice(None),)
            part, whole = (count_windows(a.shape[1:], self.window) for a in (late[focus], late))
            focused = self.task.tally(pasted(late[focus], focus, early), truth)
            rows.append((1 - part / whole, focused, self.task.tally(late, truth)))
        spared, near, together = map(np.array, zip(*rows, strict=True))
        return (
            [(spared.mean(), self._rule(wave, None, 0, 0))] if self._holds(near, together) else []
        )

    def _holds(self, tallies: np.ndarray, reference: np.ndarray) -> bool:
        """Whether the score's loss, with one standard error added, is within the tolerance."""
        own, full = (self.task.shares(one, self.hearings.patients) for one in (tallies, reference))
        error = (resampled(full) - resampled(own)).std()
        return bool(headline(full) - headline(own) + error <= self.task.tolerance)

    def _rule(
        self, wave: np.ndarray, limit: float | None, regret_weight: float, share: float
    ) -> Cascade:
        return Cascade(
            first_wave=tuple(name for name, first in zip(self.names, wave, strict=True) if first),
            most_need=limit,
            regret_weight=regret_weight,
            share_answered=float(share),
        )
