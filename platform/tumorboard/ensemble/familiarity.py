"""Telling whether a scan is like those that the members learned from."""

import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from tumorboard.ensemble.descriptor import filled_in

FEWEST_PATIENTS = 5
_FOLDS = 5
_NEIGHBOURS, _MOST_EXEMPLARS, _MOST_CHECKED = 3, 1024, 4096
_SHARE_FAMILIAR = 0.975
_SHARE_TYPICAL = 0.9
_MARGIN_FOR_LONE_SCANS = 1.05
_RIDGE = 0.05


@dataclass(frozen=True)
class Familiarity:
    """The Mahalanobis distance to the nearest known scans, below one for nearly all new patients.

    A distance to their centre would not do: scans of several kinds, such as heads and empty
    slices, leave room between them for photographs.
    """

    centre: np.ndarray
    whitening: np.ndarray
    exemplars: np.ndarray
    """Known descriptors, centred and whitened."""

    @classmethod
    def fit(cls, descriptors: np.ndarray, patients: np.ndarray) -> "Familiarity | None":
        names, numbers = np.unique(patients, return_inverse=True)
        if len(names) < FEWEST_PATIENTS:
            return None
        descriptors = filled_in(descriptors)
        distances = [
            cls._of(descriptors[~fold]).ood_score(_thinned(descriptors[fold], _MOST_CHECKED))
            for fold in (numbers % _FOLDS == number for number in range(_FOLDS))
        ]
        edge = max(1e-6, np.quantile(np.concatenate(distances), _SHARE_FAMILIAR, method="higher"))
        if len(descriptors) < 2 * len(names):
            # Without patient ids, a held-out slice may have a neighbour from its own head.
            edge *= _MARGIN_FOR_LONE_SCANS
        whole = cls._of(descriptors)
        return replace(
            whole,
            whitening=(whole.whitening / edge).astype(np.float32),
            exemplars=(whole.exemplars / edge).astype(np.float32),
        )

    @classmethod
    def _of(cls, descriptors: np.ndarray) -> "Familiarity":
        """Whitened without the oddest cases, which would make room for anything."""
        centre, whitening = _gaussian(descriptors)
        oddness = np.linalg.norm((descriptors - centre) @ whitening, axis=1)
        centre, whitening = _gaussian(descriptors[oddness <= np.quantile(oddness, _SHARE_TYPICAL)])
        return cls(centre, whitening, (_thinned(descriptors, _MOST_EXEMPLARS) - centre) @ whitening)

    @classmethod
    def load(cls, file: Path) -> "Familiarity":
        return cls(**load_file(file))

    def save(self, file: Path) -> None:
        save_file({name: np.ascontiguousarray(array) for name, array in asdict(self).items()}, file)

    def ood_score(self, descriptors: np.ndarray) -> np.ndarray:
        """Above one for an unfamiliar scan."""
        if (unknown := np.isnan(descriptors)).any():
            descriptors = self._completed(descriptors, unknown)
        places, known = (descriptors - self.centre) @ self.whitening, self.exemplars
        squares = np.einsum("ij,ij->i", known, known) - 2 * places @ known.T
        nearest = np.sort(squares)[..., :_NEIGHBOURS].mean(-1) + (places**2).sum(-1)
        return np.sqrt(nearest.clip(0))

    def _completed(self, descriptor: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        """A missing sequence is taken from the known scans that are nearest in the others."""
        known = self.exemplars @ np.linalg.inv(self.whitening) + self.centre
        gaps = ((known - descriptor) / (known.std(0) + 1e-3))[:, ~unknown]
        nearest = known[np.argsort((gaps**2).sum(1))[:_NEIGHBOURS]].mean(0)
        return np.where(unknown, nearest, descriptor)


def _thinned(descriptors: np.ndarray, most: int) -> np.ndarray:
    return descriptors[:: math.ceil(len(descriptors) / most)]


def _gaussian(descriptors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre, and the matrix that whitens offsets from it."""
    cases, size = descriptors.shape
    centre, spread = descriptors.mean(0), descriptors.std(0)
    scale = spread + 0.05 * spread.mean() + 1e-6
    scaled = (descriptors - centre) / scale
    # With few cases, most directions have never been seen to vary.
    ridge = _RIDGE + 0.5 * size / cases
    variances, axes = np.linalg.eigh(scaled.T @ scaled / cases + ridge * np.eye(size))
    return centre, axes / np.sqrt(variances) / scale[:, None]
