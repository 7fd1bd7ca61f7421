"""Fitting the rule by which a cheap first wave of members answers alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tumorboard.ensemble.cascade import Cascade, among, focus_on, pasted, regret
from tumorboard.ensemble.fusion import fuse
from tumorboard.ensemble.knowledge_base import KnowledgeBase
from tumorboard.ensemble.predictions import OutOfFold
from tumorboard.ensemble.router import Routing
from tumorboard.preprocess.windows import count_windows
from tumorboard.tasks.intervals import headline, resampled
from tumorboard.tasks.task import Task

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
    sliding_window: tuple[int, ...] | None
    """For a volume that is seen in windows. It nearly always has a doubtful part, so the later
    members always run, on that part alone."""
    names: Sequence[str]
    costs: np.ndarray
    weights: Sequence[np.ndarray]
    """The members' weights for each case."""
    knowledge: KnowledgeBase
    predictions: OutOfFold
    routing: Routing = field(default_factory=lambda: Routing(weights=()))
    """For its emphasis."""

    def best(self) -> Cascade | None:
        """The rule that saves most work within the task's tolerance, if any saves enough."""
        used = np.flatnonzero(self.weights[0])
        if len(used) < 2 or len(set(self.predictions.patients)) < FEWEST_PATIENTS:
            return None
        order = used[self.costs[used].argsort(kind="stable")]
        waves = [np.isin(np.arange(len(self.costs)), order[:n]) for n in range(1, len(order))]
        compare = partial(
            _compare, self.task, self.routing, self.sliding_window, waves[:_MOST_WAVES]
        )
        by_wave = zip(*self.predictions.map(compare, self.weights), strict=True)
        fit = self._focusing if self.sliding_window else self._stopping
        found = [
            (spared * self.costs[used][~wave[used]].sum() / self.costs[used].sum(), cascade)
            for wave, rows in zip(waves, by_wave, strict=False)
            for spared, cascade in fit(wave, *map(np.array, zip(*rows, strict=True)))
        ]
        saving, cascade = max(found, key=lambda pair: pair[0], default=(0, None))
        return cascade if saving >= _LEAST_SAVING else None

    def _stopping(
        self, wave: np.ndarray, uncertainties: np.ndarray, alone: np.ndarray, together: np.ndarray
    ) -> list[tuple[float, Cascade]]:
        """For each weight on the neighbours' regret, the share of cases spared, and the rule."""
        known = self.predictions
        cases = zip(known.descriptors, self.weights, self.knowledge.patients, strict=True)
        regrets = np.array(
            [regret(self.knowledge, place, among(own, wave), who) for place, own, who in cases]
        )
        found = []
        for regret_weight in _REGRET_WEIGHTS:
            needs, best = uncertainties + regret_weight * regrets, None
            for limit in np.quantile(needs, np.arange(1, _STEPS + 1) / _STEPS).clip(0, _MOST_NEED):
                stops = needs <= limit
                if not self._holds(np.where(stops[:, None, None], alone, together), together):
                    break
                best = self._rule(wave, float(limit), regret_weight, stops.mean())
            found += [(best.share_answered, best)] if best else []
        return found

    def _focusing(
        self, wave: np.ndarray, spared: np.ndarray, near: np.ndarray, together: np.ndarray
    ) -> list[tuple[float, Cascade]]:
        holds = self._holds(near, together)
        return [(spared.mean(), self._rule(wave, None, 0, 0))] if holds else []

    def _holds(self, counts: np.ndarray, reference: np.ndarray) -> bool:
        """Whether the score's loss, with one standard error added, is within the tolerance."""
        patients = self.predictions.patients
        own, full = (self.task.shares(one, patients) for one in (counts, reference))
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


def _compare(
    task: Task,
    routing: Routing,
    window: tuple[int, ...] | None,
    waves: Sequence[np.ndarray],
    members: list[np.ndarray],
    truth: np.ndarray,
    weights: np.ndarray,
) -> list[tuple[float, np.ndarray, np.ndarray]]:
    """For each wave: its uncertainty or the windows spared, its counts, and the whole panel's."""
    late, real, rows = fuse(members, routing.by_output(weights)), truth > 0.5, []
    together = task.count(task.cleaned(late), real)
    for wave in waves:
        early = fuse(members, routing.by_output(among(weights, wave)))
        if window:
            focus = focus_on(early, window) or (slice(None),)
            part, whole = (count_windows(one.shape[1:], window) for one in (late[focus], late))
            measure, early = 1 - part / whole, pasted(late[focus], focus, early)
        else:
            measure = task.uncertainty(early)
        rows.append((measure, task.count(task.cleaned(early), real), together))
    return rows
