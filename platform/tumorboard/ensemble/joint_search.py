"""Searching together which members run, their weights for each output, and the decoding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tumorboard.ensemble.predictions import OutOfFold
from tumorboard.ensemble.shrinkage import TRUSTS, patient_folds, plainest_of_the_best
from tumorboard.tasks.mask_decodings import MaskDecodings, Voxels
from tumorboard.tasks.task import Task

_VOXEL_BUDGET, _FEWEST_VOXELS = 16_000, 32
_WEIGHT_REACH = 1.5
_LEFT_OUT_BELOW = -0.6
# As a loss, so that a gene which changes no answer stays at its default.
_PULL = 0.005


@dataclass(frozen=True)
class JointProblem:
    """Genes run from -1 to 1. Zeros are the plain mean with the default decoding."""

    decodings: MaskDecodings
    voxels: Voxels
    patients: np.ndarray
    """Each case's, counting from zero."""
    costs: np.ndarray
    """Each member's share of the work."""
    left_out: np.ndarray | None = None
    """The patients who have no say."""

    @classmethod
    def draw(cls, decodings: MaskDecodings, predictions: OutOfFold, costs: np.ndarray) -> Self:
        cases = len(predictions.patients)
        drawn = predictions.map(
            decodings.sample, [max(_FEWEST_VOXELS, _VOXEL_BUDGET // cases)] * cases
        )
        patients = np.unique(predictions.patients, return_inverse=True)[1]
        return cls(decodings, decodings.joined(list(drawn)), patients, costs / costs.sum())

    @property
    def genes(self) -> int:
        members, outputs, _ = self.voxels.probabilities.shape
        return members * (1 + outputs) + self.decodings.genes

    def of_members(self, places: Sequence[int]) -> Self:
        voxels = self.voxels._replace(probabilities=self.voxels.probabilities[list(places)])
        return replace(self, voxels=voxels, costs=self.costs[list(places)])

    def problems(self) -> list[Self]:
        """With all the patients, then with all but each fold."""
        folds = patient_folds(np.arange(self.patients.max() + 1))
        return [self, *(replace(self, left_out=fold) for fold in folds)]

    def first_population(self, size: int, random: np.random.Generator) -> np.ndarray:
        spreads = np.linspace(0, 0.6, size)[:, None]
        return self.feasible(spreads * random.normal(size=(size, self.genes)))

    def feasible(self, genes: np.ndarray) -> np.ndarray:
        return genes.clip(-1, 1)

    def weights(self, genes: np.ndarray) -> np.ndarray:
        """(members, outputs)"""
        by_member = genes[: -self.decodings.genes].reshape(len(self.costs), -1)
        runs = by_member[:, :1] >= min(_LEFT_OUT_BELOW, by_member[:, 0].max())
        weights = runs * np.exp(_WEIGHT_REACH * by_member[:, 1:])
        return weights / weights.sum(0)

    def shrunk(self, genes: np.ndarray, trust: float) -> np.ndarray:
        """A member that was left out has weights that nothing tested, so it returns with little."""
        settled = genes.copy()
        by_member = settled[: -self.decodings.genes].reshape(len(self.costs), -1)
        if (left_out := ~self.weights(genes).any(1)).any():
            by_member[:, 1:] += 1 - by_member[~left_out, 1:].max(0)
            by_member[left_out, 1:] = -1
        return trust * settled

    def task(self, genes: np.ndarray) -> Task:
        return self.decodings.task_for(genes[-self.decodings.genes :])

    def patient_losses(self, genes: np.ndarray) -> np.ndarray:
        """The score's shortfall for each output, plus the task's tolerance for all the work."""
        weights, task = self.weights(genes).astype(np.float32), self.decodings.default
        fused = np.einsum("mo,mov->ov", weights, self.voxels.probabilities)
        counts = self.decodings.counts(genes[-self.decodings.genes :], fused, self.voxels)
        work = task.tolerance * self.costs @ weights.any(1)
        return task.patient_losses(counts, self.patients) / len(fused) + work

    def mean_losses(self, candidates: np.ndarray) -> np.ndarray:
        counted = slice(None) if self.left_out is None else ~self.left_out
        losses = [self.patient_losses(genes)[counted].mean() for genes in candidates]
        return np.array(losses) + _PULL * (candidates**2).mean(1)

    def trust(self, by_problem: Sequence[np.ndarray]) -> float:
        """How far toward the searched genes the patients who had no say in them would go."""
        folds = patient_folds(np.arange(self.patients.max() + 1))
        held_out = [
            sum(
                fold * self.patient_losses(self.shrunk(genes, trust))
                for fold, genes in zip(folds, by_problem[1:], strict=True)
            )
            for trust in TRUSTS
        ]
        return TRUSTS[plainest_of_the_best(np.array(held_out))]
