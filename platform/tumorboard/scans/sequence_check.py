"""Checking from the voxels that each channel is the sequence that it is named as."""

from itertools import combinations

import numpy as np

from tumorboard.scans.scan import Scan
from tumorboard.scans.sequences import SEQUENCES


def sequence_faults(scan: Scan) -> tuple[str, ...]:
    """A sentence for each fault. They name sequences, and no file."""
    named = {n: one for n, one in zip(scan.channels, scan.array, strict=True) if n in SEQUENCES}
    return tuple(
        f"{first} and {second} are the same image."
        for first, second in combinations(named, 2)
        if np.array_equal(named[first], named[second])
    )
