"""Measuring a mask that a user has corrected, just as a predicted one is measured."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tumorboard.datasets.mask_scheme import MaskScheme
from tumorboard.errors import ScanError
from tumorboard.folders import scratch_folder
from tumorboard.scans import Grid, encode_mask, measure_lesions, read_mask, read_scan, source_of
from tumorboard.scans.each_lesion import list_lesions
from tumorboard.scans.midline import Plane
from tumorboard.serving.replies import Reply, encoded_file, lesion_lists

_NAME = "mask"


def measure(
    files: Sequence[tuple[str, bytes]], scheme: MaskScheme, in_pixels: bool, midline: Plane | None
) -> Reply:
    if len(files) > 1:
        raise ScanError(f"{len(files)} files were sent. Send one mask.")
    with scratch_folder() as scratch:
        (path := scratch / _NAME).write_bytes(files[0][1])
        read = read_scan(source_of(path, _NAME), allow_blank=True)
        if len(read.array) > 1:
            raise ScanError(f"{_NAME}: it has {len(read.array)} channels. Send one map of labels.")
        # Read again as a mask, since straightening a sheared image blends its values.
        mask = scheme.encode(read_mask(path, read, _NAME), _NAME)
    grid = Grid(mask.shape) if in_pixels else replace(read.grid, header=None, midline=midline)
    regions = {name: np.isin(mask, values) for name, values in scheme.regions.items()}
    # NIfTI where a slice has both: as a PNG it would lose its place, and might be turned.
    suffix, content = encode_mask(mask, grid, scheme.labels).popitem()
    return {
        "mask": encoded_file(suffix, content) | {"labels": scheme.labels},
        "lesions": {name: measure_lesions(one, grid).model_dump() for name, one in regions.items()},
        "each_lesion": lesion_lists(
            {name: list_lesions(one, grid) for name, one in regions.items()}
        ),
    }
