"""Judging a registration by the edges inside the brain, since any two heads share an outline."""

from dataclasses import dataclass

import numpy as np

from tumorboard.scans.brain_sample import sample_brain
from tumorboard.scans.registration import Registrand

_POINTS = 6000
_STEP_MM, _CHANCE_MM = 2.0, 10.0
_INNER = 0.7
# Two patients' heads, registered as well as they can be, stay under this agreement.
_LEAST_AGREEMENT, _LEAST_COVERAGE = 0.13, 0.3


@dataclass(frozen=True)
class Fit:
    agreement: float
    """0 where edges run alike no more often than by chance, and 1 where they always do."""
    coverage: float
    """The share of the brain that the moving volume shows."""

    @property
    def failed(self) -> bool:
        return self.agreement < _LEAST_AGREEMENT or self.coverage < _LEAST_COVERAGE


def brain_points(volume: Registrand) -> np.ndarray:
    """(4, count) positions all over the inside of the brain, or failing that, of the body."""
    if sample := sample_brain([volume.array], volume.spacing.tolist()):
        inside = zip(sample.places, np.nonzero(sample.inside), strict=True)
        index = np.array([along[where] for along, where in inside], float).T
    else:
        index = np.argwhere(volume.tissue)
        index = index.mean(0) + _INNER * (index - index.mean(0))
    chosen = np.random.default_rng(0).choice(index, _POINTS)
    return volume.affine @ np.vstack([chosen.T, np.ones(_POINTS)])


def fit_of(fixed: Registrand, moving: Registrand, movement: np.ndarray, points: np.ndarray) -> Fit:
    own, other = _edges(fixed, points, np.eye(4)), _edges(moving, points, movement)
    aside = _CHANCE_MM * np.eye(4, 3)[:, np.arange(points.shape[1]) % 3]
    found, chance = _parallel(own, other), _parallel(own, _edges(moving, points + aside, movement))
    coverage = float(np.isfinite(moving.at(movement @ points)).mean())
    return Fit((found - chance) / max(1 - chance, 1e-6), coverage)


def _edges(volume: Registrand, points: np.ndarray, movement: np.ndarray) -> np.ndarray:
    """(3, count) gradients, scaled so that strong edges count alike and noise counts little."""
    steps = _STEP_MM * np.eye(3, 4)[..., None]
    slopes = np.nan_to_num(
        [volume.at(movement @ (points + s)) - volume.at(movement @ (points - s)) for s in steps]
    )
    squares = (slopes**2).sum(0)
    return slopes / np.sqrt(squares + squares.mean() + 1e-12)


def _parallel(first: np.ndarray, second: np.ndarray) -> float:
    """The mean squared cosine. Its sign is dropped, as sequences differ in which side is bright."""
    most = ((first**2).sum(0) * (second**2).sum(0)).sum()
    return float(((first * second).sum(0) ** 2).sum() / max(most, 1e-12))
