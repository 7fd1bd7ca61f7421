"""Turning a volume so that its axes run right, anterior, superior, and turning it back."""

from dataclasses import dataclass

import numpy as np

from tumorboard.scans.scan import Grid


def left_right_axis(dimensions: int) -> int:
    """A picture's columns, and a canonical volume's first axis."""
    return 1 if dimensions == 2 else 0


@dataclass(frozen=True)
class Orientation:
    order: tuple[int, ...]
    """For each canonical axis, the file's axis that runs along it."""
    flipped: tuple[int, ...] = ()
    """The file's axes that run the other way."""

    @classmethod
    def of(cls, grid: Grid) -> "Orientation":
        if grid.affine is None or len(grid.shape) != 3:
            return cls(tuple(range(len(grid.shape))))
        from nibabel.orientations import io_orientation

        directions = io_orientation(grid.affine)
        return cls(
            tuple(np.argsort(directions[:, 0]).tolist()),
            tuple(np.flatnonzero(directions[:, 1] < 0).tolist()),
        )

    def apply(self, array: np.ndarray) -> np.ndarray:
        return self._flip(array).transpose(0, *(axis + 1 for axis in self.order))

    def undo(self, array: np.ndarray) -> np.ndarray:
        return self._flip(array.transpose(0, *(np.argsort(self.order) + 1)))

    def _flip(self, array: np.ndarray) -> np.ndarray:
        return np.flip(array, tuple(axis + 1 for axis in self.flipped))
