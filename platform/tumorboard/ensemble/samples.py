"""Out-of-sample predictions, compact enough to score thousands of weightings on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tumorboard.ensemble.predictions import OutOfFold

ROW_BUDGET = 60_000
_FEWEST_ROWS = 32

LOSSES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "log_loss": lambda fused, truth: -np.log(np.maximum((fused * truth).sum(-1), 1e-4)),
    "brier": lambda fused, truth: ((fused - truth) ** 2).sum(-1),
    "error": lambda fused, truth: (fused.argmax(-1) != truth.argmax(-1)).astype(np.float32),
}


class CaseSample(NamedTuple):
    """Some of one case's voxels, or its one row where the answer is for the whole scan."""

    probabilities: np.ndarray
    """(members, rows, outputs)"""
    truth: np.ndarray
    """(rows, outputs)"""
    stands_for: np.ndarray
    """How many voxels each row represents."""
    amounts: np.ndarray
    """The sum of the whole truth in each output: a region's size, or 1 for the class."""
    misses: np.ndarray
    """For each member, one minus its IoU with the truth."""


def sample_case(members: Sequence[np.ndarray], truth: np.ndarray, rows: int) -> CaseSample:
    """Draw voxels in proportion to the worst member's error there.

    No fusion errs where no member does, so few rows give a close estimate of any fusion's loss.
    """
    truth = truth.reshape(len(truth), -1)
    flat = [member.reshape(truth.shape) for member in members]
    chosen, stands_for = np.arange(truth.shape[1]), np.ones(truth.shape[1])
    if truth.shape[1] > rows:
        error = np.full(truth.shape[1], 1e-7)
        for member in flat:
            np.maximum(error, ((member - truth) ** 2).sum(0), out=error)
        edges = error.cumsum()
        chosen = np.searchsorted(edges, (np.arange(rows) + 0.5) * edges[-1] / rows)
        stands_for = edges[-1] / (rows * error[chosen])
    probabilities = np.stack([member[:, chosen].T for member in flat])
    real = truth > 0.5
    misses = np.array([_miss(member > 0.5, real) for member in flat])
    amounts = truth.sum(1)
    return CaseSample(probabilities, truth[:, chosen].T, stands_for, amounts, misses)


def patient_scales(amounts: np.ndarray) -> np.ndarray:
    """Each patient's amount of truth, with a floor for those who have little or none."""
    return np.maximum(amounts, max(1, 0.1 * amounts.mean()))


def _miss(found: np.ndarray, real: np.ndarray) -> float:
    return float(np.count_nonzero(found ^ real) / (np.count_nonzero(found | real) or 1))


@dataclass(frozen=True)
class Samples:
    probabilities: np.ndarray
    truth: np.ndarray
    row_weights: np.ndarray
    row_cases: np.ndarray
    patients: np.ndarray
    """A number for each case's patient, counting from zero."""
    misses: np.ndarray
    """(cases, members)"""
    amounts: np.ndarray
    """(cases, outputs)"""
    descriptors: np.ndarray
    loss: str

    @classmethod
    def draw(cls, predictions: OutOfFold, loss: str) -> "Samples":
        """From every held-out case."""
        cases = len(predictions.patients)
        drawn = predictions.map(sample_case, [max(_FEWEST_ROWS, ROW_BUDGET // cases)] * cases)
        return cls.gather(list(drawn), predictions.patients, predictions.descriptors, loss)

    @classmethod
    def gather(
        cls, samples: Sequence[CaseSample], patients: np.ndarray, descriptors: np.ndarray, loss: str
    ) -> "Samples":
        """Errors are divided by the patient's amount of truth, so each patient counts alike."""
        numbers = np.unique(patients, return_inverse=True)[1]
        amounts = np.bincount(numbers, [sample.amounts.sum() for sample in samples])
        scale = patient_scales(amounts)[numbers]
        row_cases = np.repeat(np.arange(len(samples)), [len(sample.truth) for sample in samples])
        stands_for = np.concatenate([sample.stands_for for sample in samples])
        return cls(
            np.concatenate([sample.probabilities for sample in samples], 1, dtype=np.float32),
            np.concatenate([sample.truth for sample in samples], dtype=np.float32),
            (stands_for / scale[row_cases]).astype(np.float32),
            row_cases,
            numbers,
            np.stack([sample.misses for sample in samples]),
            np.stack([sample.amounts for sample in samples]),
            descriptors.astype(np.float32),
            loss,
        )

    @property
    def members(self) -> int:
        return len(self.probabilities)

    @property
    def genes(self) -> int:
        return self.members

    @property
    def patient_count(self) -> int:
        return int(self.patients.max()) + 1

    def of_members(self, places: Sequence[int]) -> "Samples":
        kept = list(places)
        return replace(self, probabilities=self.probabilities[kept], misses=self.misses[:, kept])

    def of_cases(self, kept: np.ndarray) -> "Samples":
        """The same with the rows of other cases left out."""
        rows = kept[self.row_cases]
        return replace(
            self,
            probabilities=self.probabilities[:, rows],
            truth=self.truth[rows],
            row_weights=self.row_weights[rows],
            row_cases=self.row_cases[rows],
        )

    def first_population(self, size: int, random: np.random.Generator) -> np.ndarray:
        """Random weightings, with the plain mean and some single members among them."""
        population = random.dirichlet(np.ones(self.members), size)
        alone = random.permutation(np.eye(self.members))[: size // 4]
        population[0], population[1 : 1 + len(alone)] = 1 / self.members, alone
        return population

    def feasible(self, genes: np.ndarray) -> np.ndarray:
        weights = genes.clip(1e-9)
        return weights / weights.sum(1, keepdims=True)

    def mean_losses(self, candidates: np.ndarray) -> np.ndarray:
        """The loss per patient of each row of (candidates, members) weights."""
        fused = np.tensordot(candidates.astype(np.float32), self.probabilities, 1)
        return LOSSES[self.loss](fused, self.truth) @ self.row_weights / self.patient_count

    def fused(self, weights: np.ndarray) -> np.ndarray:
        """The rows under (members,) weights, or under their case's row of (cases, members)."""
        by_row = np.broadcast_to(weights, (len(self.patients), self.members))[self.row_cases]
        return np.einsum("rm,mrk->rk", by_row, self.probabilities)

    def case_losses(self, weights: np.ndarray) -> np.ndarray:
        losses = LOSSES[self.loss](self.fused(weights), self.truth) * self.row_weights
        return np.bincount(self.row_cases, losses, len(self.patients))

    def patient_losses(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self.patients, self.case_losses(weights))
