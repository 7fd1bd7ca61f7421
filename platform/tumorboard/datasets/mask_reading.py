"""How one case's mask file becomes labels in its data set's scheme."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tumorboard.datasets.mask_scheme import MaskScheme
from tumorboard.datasets.sparse_slices import SparseSlices, undrawn_voxels
from tumorboard.errors import ScanError
from tumorboard.scans.masks import open_as_drawn
from tumorboard.scans.scan import Scan


@dataclass(frozen=True)
class MaskReading:
    renumbering: tuple[tuple[int, int], ...] = ()
    """Each value in the file with its value in the set's scheme; empty where they are the same."""
    ignore_label: int | None = None
    sparse: SparseSlices | None = None
    """Set where the undrawn slices are to be ignored."""
    trust_voxel_order: bool = False

    def read(
        self, path: Path, scan: Scan, scheme: MaskScheme, name: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """The labels, and the voxels that are left out of the loss and the scores."""
        drawn, carry = open_as_drawn(path, scan, trust_voxel_order=self.trust_voxel_order)
        labels, ignored = self.split(carry(drawn.values))
        if self.sparse:
            ignored |= carry(undrawn_voxels(drawn.values, self.sparse))
        if not self.renumbering:
            return scheme.encode(labels, name), ignored
        old, new = np.array([(0, 0), *sorted(self.renumbering)]).T
        if not np.isin(labels[labels != 0], old).all():
            raise ScanError(f"{name}: its mask has changed since the audit. Run the command again.")
        table = np.zeros(old[-1] + 1, scheme.dtype)
        table[old] = new
        return table[labels], ignored

    def split(self, stored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values without the ignore label, and where that was."""
        if self.ignore_label is None:
            return stored, np.zeros(stored.shape, bool)
        ignored = stored == self.ignore_label
        return stored * ~ignored, ignored
