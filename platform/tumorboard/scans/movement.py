"""Finding how a head moved between two volumes, and saying when that has failed."""

import numpy as np

from tumorboard.errors import ScanError
from tumorboard.scans.registration import Registrand, register
from tumorboard.scans.registration_check import Fit, brain_points, fit_of
from tumorboard.scans.scan import Grid

_SURE_AGREEMENT, _DOUBTFUL_AGREEMENT, _DOUBTFUL_COVERAGE = 0.28, 0.17, 0.9
_NODS_DEGREES = (25, -25)
_STILL_MM, _STILL_VOXELS = 1.0, 1 / 3


class HeadFinder:
    """Finds the head of one volume in others."""

    def __init__(self, array: np.ndarray, grid: Grid) -> None:
        self._fixed, self._grid = Registrand(array, grid), grid
        self._points = brain_points(self._fixed)

    def find(
        self, array: np.ndarray, grid: Grid, pair: str, shares_grid: bool = False
    ) -> tuple[np.ndarray | None, str | None]:
        """The movement, and any reason for review. `pair` reads like "flair to t1".

        A volume that shares the grid has no movement unless that plainly fits it better.
        """
        movement, fit = self.search(array, grid)
        if shares_grid:
            unmoved = fit_of(self._fixed, Registrand(array, grid), np.eye(4), self._points)
            if fit.failed or fit.agreement < unmoved.agreement or self._is_still(movement):
                return None, doubt_about(unmoved, pair)
        elif fit.failed:
            raise ScanError(
                f"aligning {pair} failed: too little of the brain matches. Check that both show "
                "the whole head of one patient."
            )
        return movement, doubt_about(fit, pair)

    def search(self, array: np.ndarray, grid: Grid) -> tuple[np.ndarray, Fit]:
        """From where the headers put it; then, as for another visit, from the centres of mass."""
        moving = Registrand(array, grid)
        best = self._centred(moving, 0), Fit(0, 0)
        for start in (np.eye(4), *(self._centred(moving, nod) for nod in (0, *_NODS_DEGREES))):
            if (movement := register(self._fixed, moving, start)) is None:
                continue
            fit = fit_of(self._fixed, moving, movement, self._points)
            if (not fit.failed, fit.agreement) > (not best[1].failed, best[1].agreement):
                best = movement, fit
            if not fit.failed and fit.agreement >= _SURE_AGREEMENT:
                break
        return best

    def _centred(self, moving: Registrand, nod_degrees: float) -> np.ndarray:
        cosine, sine = np.cos(np.radians(nod_degrees)), np.sin(np.radians(nod_degrees))
        start = np.eye(4)
        start[1:3, 1:3] = [[cosine, -sine], [sine, cosine]]
        start[:3, 3] = moving.centre - start[:3, :3] @ self._fixed.centre
        return start

    def _is_still(self, movement: np.ndarray) -> bool:
        """Within what registration can tell, which is less across thick slices."""
        assert self._grid.affine is not None and self._grid.spacing is not None
        voxels = np.linalg.solve(self._grid.affine, movement @ self._points - self._points)[:3].T
        allowed = np.maximum(np.divide(_STILL_MM, self._grid.spacing), _STILL_VOXELS)
        return bool(np.linalg.norm(voxels / allowed, axis=1).mean() < 1)


def doubt_about(fit: Fit, pair: str) -> str | None:
    if fit.agreement < _DOUBTFUL_AGREEMENT:
        return f"The alignment of {pair} is doubtful: few edges inside the brain match."
    if fit.coverage < _DOUBTFUL_COVERAGE:
        return f"In the alignment of {pair}, only {fit.coverage:.0%} of the brain is on both."
    return None
