"""Telling whether a scan is like those that the members learned from."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

FEWEST_PATIENTS = 5
_FOLDS = 5
_SHARE_FAMILIAR = 0.975
_SHARE_TYPICAL = 0.9
_MARGIN = 1.05
_RIDGE = 0.05


@dataclass(frozen=True)
class Familiarity:
    """A Gaussian over descriptors, scaled so that nearly all new patients lie within one."""

    centre: np.ndarray
    whitening: np.ndarray

    @classmethod
    def fit(cls, descriptors: np.ndarray, patients: np.ndarray) -> "Familiarity | None":
        numbers = np.unique(patients, return_inverse=True)[1]
        if numbers.max() + 1 < FEWEST_PATIENTS:
            return None
        distances = np.empty(len(descriptors))
        for fold in (numbers % _FOLDS == number for number in range(_FOLDS)):
            distances[fold] = cls._typical(descriptors[~fold]).strangeness(descriptors[fold])
        edge = _MARGIN * np.quantile(distances, _SHARE_FAMILIAR, method="higher")
        whole = cls._typical(descriptors)
        return replace(whole, whitening=(whole.whitening / max(edge, 1e-6)).astype(np.float32))

    @classmethod
    def _typical(cls, descriptors: np.ndarray) -> "Familiarity":
        """Fitted without the oddest cases, which would make room for anything."""
        distances = cls._gaussian(descriptors).strangeness(descriptors)
        return cls._gaussian(descriptors[distances <= np.quantile(distances, _SHARE_TYPICAL)])

    @classmethod
    def _gaussian(cls, descriptors: np.ndarray) -> "Familiarity":
        cases, size = descriptors.shape
        centre, spread = descriptors.mean(0), descriptors.std(0)
        scale = spread + 0.05 * spread.mean() + 1e-6
        scaled = (descriptors - centre) / scale
        # With few cases, most directions have never been seen to vary.
        ridge = _RIDGE + 0.5 * size / cases
        variances, axes = np.linalg.eigh(scaled.T @ scaled / cases + ridge * np.eye(size))
        return cls(centre, axes / np.sqrt(variances) / scale[:, None])

    @classmethod
    def load(cls, file: Path) -> "Familiarity":
        return cls(**load_file(file))

    def save(self, file: Path) -> None:
        save_file({name: np.ascontiguousarray(array) for name, array in asdict(self).items()}, file)

    def strangeness(self, descriptors: np.ndarray) -> np.ndarray:
        """Above one for an unfamiliar scan."""
        return np.linalg.norm((descriptors - self.centre) @ self.whitening, axis=-1)
