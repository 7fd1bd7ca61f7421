"""What one mask holds: exact label values, or a binary outline blurred by JPEG or resizing."""

from dataclasses import dataclass

import numpy as np

from tumorboard.errors import ScanError

# A mask whose values all lie below this holds label numbers, not grey levels.
_LOWEST_GREY_LEVEL = 32


@dataclass(frozen=True)
class MaskValues:
    values: frozenset[int]
    """The values other than 0; none for a smoothed mask, whose values mean nothing singly."""
    smoothed: bool = False

    @property
    def empty(self) -> bool:
        return not self.values and not self.smoothed


def full_range(raw: np.ndarray) -> int:
    return 255 if raw.max() <= 255 else 65535


def survey_mask(raw: np.ndarray, name: str, lossy: bool = False) -> MaskValues:
    """`lossy` says that the file's format does not keep exact values."""
    values = np.unique(raw[raw != 0])
    if values.size and values[0] < 0:
        raise ScanError(f"{name}: holds the negative value {values[0]}. Save labels as 0, 1, 2...")
    exact = MaskValues(frozenset(int(value) for value in values))
    if not values.size or values[-1] == 1:
        return exact
    if values[-1] < _LOWEST_GREY_LEVEL:
        if lossy:
            raise _blurred_classes(name)
        return exact
    if values.size <= 2 and not lossy:
        return exact

    low, high = _local_extremes(raw)
    solid_values = np.unique(low[(low == high) & (low > 0)])
    if 2 * solid_values.size > values.size and not lossy:
        return exact
    # Blur makes slopes between black and white. A flat area in between is another class.
    white = full_range(raw)
    between = (low > 0.15 * white) & (high < 0.85 * white)
    flat_between = np.count_nonzero(between & (high - low < 0.06 * white))
    if flat_between >= max(4, 0.02 * np.count_nonzero(between)):
        raise _blurred_classes(name)
    return MaskValues(frozenset(), smoothed=True)


def _local_extremes(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest value of each 3 x 3 window in the plane of the two longest axes."""
    low = high = raw
    for axis in np.argsort(raw.shape)[-2:]:
        if raw.shape[axis] >= 3:
            low, high = np.moveaxis(low, axis, 0), np.moveaxis(high, axis, 0)
            low = np.moveaxis(np.minimum(np.minimum(low[:-2], low[1:-1]), low[2:]), 0, axis)
            high = np.moveaxis(np.maximum(np.maximum(high[:-2], high[1:-1]), high[2:]), 0, axis)
    return low, high


def _blurred_classes(name: str) -> ScanError:
    return ScanError(
        f"{name}: JPEG or smoothing has blurred this mask's classes into each other. "
        "Export it again as PNG or NIfTI, resized by nearest neighbour if at all."
    )
