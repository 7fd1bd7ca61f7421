"""Making fused probabilities mean what they say."""

from collections.abc import Callable

import numpy as np

from tumorboard.ensemble.samples import Samples, patient_scales
from tumorboard.ensemble.shrinkage import TRUSTS, plainest_of_the_best
from tumorboard.schema import Record

Rescale = Callable[[np.ndarray, float, float], np.ndarray]
# The pull toward no change, as the loss of one patient. It decides where validation has no errors.
_PULL = 0.25


class Calibration(Record):
    """Log odds are multiplied by the slope, and the offset is added."""

    slope: float = 1.0
    offset: float = 0.0


def calibrate(samples: Samples, weights: np.ndarray, rescale: Rescale) -> Calibration:
    """Minimises the Brier score, which one badly wrong patient cannot dominate.

    A patient's scans are mostly all right or all wrong, so a fit to a few dozen patients is noisy.
    It is followed only as far as the patients agree on a gain.
    """
    from scipy.optimize import minimize

    fused, truth = samples.fused(weights).T.astype(float), samples.truth.T
    patients = samples.patients[samples.row_cases]
    # A probability is a claim about one scan or voxel, so those count alike, and not patients.
    scales = patient_scales(np.bincount(samples.patients, samples.amounts.sum(1)))
    row_weights = samples.row_weights * scales[patients] / scales.mean()

    def patient_losses(point: np.ndarray) -> np.ndarray:
        errors = ((rescale(fused, np.exp(point[0]), point[1]) - truth) ** 2).sum(0)
        return np.bincount(patients, errors * row_weights)

    def loss(point: np.ndarray) -> float:
        return (patient_losses(point).sum() + _PULL * point @ point) / samples.patient_count

    fitted = minimize(loss, np.zeros(2), bounds=[(-2, 1.2), (-3, 3)]).x
    trials = np.outer(TRUSTS, fitted)
    log_slope, offset = trials[plainest_of_the_best(np.array([*map(patient_losses, trials)]))]
    return Calibration(slope=round(float(np.exp(log_slope)), 4), offset=round(float(offset), 4))
