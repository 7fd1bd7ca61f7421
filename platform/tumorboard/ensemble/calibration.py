"""Making fused probabilities mean what they say."""

from collections.abc import Callable

import numpy as np

from tumorboard.ensemble.evidence import Evidence
from tumorboard.schema import Record

Rescale = Callable[[np.ndarray, float, float], np.ndarray]
# The pull toward no change, as the loss of one patient. It decides where validation has no errors.
_PULL = 0.05


class Calibration(Record):
    """Log odds are multiplied by the slope, and the offset is added."""

    slope: float = 1.0
    offset: float = 0.0


def calibrate(evidence: Evidence, weights: np.ndarray, rescale: Rescale) -> Calibration:
    """Minimises the Brier score, which one badly wrong patient cannot dominate."""
    from scipy.optimize import minimize

    fused, truth = evidence.fused(weights).T.astype(float), evidence.truth.T

    def loss(point: np.ndarray) -> float:
        errors = ((rescale(fused, np.exp(point[0]), point[1]) - truth) ** 2).sum(0)
        return (errors @ evidence.row_weights + _PULL * point @ point) / evidence.patient_count

    log_slope, offset = minimize(loss, np.zeros(2), bounds=[(-2, 1.2), (-3, 3)]).x
    return Calibration(slope=round(float(np.exp(log_slope)), 4), offset=round(float(offset), 4))
