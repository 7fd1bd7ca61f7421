"""The channels that a model expects, and how a scan's own are bound to them."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from tumorboard.errors import ScanError
from tumorboard.scans.scan import Scan
from tumorboard.scans.sequences import COLOUR, GREY, OTHER, SEQUENCES, NumberedChannels, numbered
from tumorboard.schema import Record

# Sets of grey pictures hold a few tinted or annotated ones, whose colour is only a shortcut.
MIN_COLOUR_SHARE = 0.5
_LEAST_SHARE_WITH_A_SEQUENCE = 0.25
_DICOM_FIX = "For DICOM, the `series` option says which series holds which sequence."
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def luminance(colour: np.ndarray) -> np.ndarray:
    return np.einsum("c,c...->...", _LUMA, colour.astype(np.float32))


class Channels(Record):
    names: tuple[str, ...]
    positional: bool = False
    """The training scans were 4D or numbered files in this order, so unnamed ones can be bound."""
    optional: bool = False
    """Any one of these sequences is enough. Those that a scan lacks are bound as zeros."""

    @classmethod
    def of(cls, scans_channels: Iterable[tuple[str, ...]]) -> Self:
        """What a model trained on these scans should expect."""
        scans = list(scans_channels)
        if not scans:
            return cls(names=GREY)
        kinds = Counter(frozenset(GREY if each == COLOUR else each) for each in scans)
        commonest = max(kinds, key=lambda kind: (kinds[kind], len(kind), sorted(kind)))
        if commonest == frozenset(GREY):
            is_colour = scans.count(COLOUR) >= MIN_COLOUR_SHARE * kinds[commonest]
            return cls(names=COLOUR if is_colour else GREY)
        if len(commonest) == 1 and sum(len(kind) == 1 for kind in kinds) > 1:
            return cls(names=GREY)  # a mix of lone sequences: no one of them may be demanded
        alike = [each for each in scans if frozenset(each) == commonest]
        orders = Counter(map(tuple, alike))
        names = max(sorted(orders), key=orders.__getitem__)
        by_position = names == numbered(len(names)) or (
            len(orders) == 1 and any(isinstance(each, NumberedChannels) for each in alike)
        )
        if len(names) == 1 or not commonest <= set(SEQUENCES):
            return cls(names=names, positional=by_position)
        held = Counter(name for each in scans for name in each)
        least = _LEAST_SHARE_WITH_A_SEQUENCE * len(scans)
        further = tuple(name for name in SEQUENCES if name not in names and held[name] >= least)
        return cls(names=names + further, positional=by_position and not further, optional=True)

    def check(self, name: str, channels: tuple[str, ...]) -> None:
        """Raises the error that `bind` would."""
        self._positions(name, channels)

    def bind(self, scan: Scan) -> np.ndarray:
        """The scan as (len(names), *shape)."""
        positions = self._positions(scan.name, scan.channels)
        if positions is None:
            return luminance(scan.array)[None]
        if None in positions:
            blank = np.zeros_like(scan.array[0])
            return np.stack([blank if place is None else scan.array[place] for place in positions])
        return scan.array if positions == list(range(len(scan.array))) else scan.array[positions]

    def _positions(self, name: str, channels: tuple[str, ...]) -> list[Any] | None:
        """Each expected channel's place in the scan, if any. None if colour is to become grey."""
        count = len(self.names)
        unnamed = all(channel.isdigit() for channel in channels)
        if set(self.names) <= set(channels) and not (unnamed and len(channels) > count):
            return [channels.index(wanted) for wanted in self.names]
        if self.optional and set(self.names) & set(channels):
            return [channels.index(one) if one in channels else None for one in self.names]
        if count == 1 and channels == COLOUR:
            return None
        if len(channels) == 1 and (count == 1 or self.names == COLOUR):
            if not (self.names[0] in SEQUENCES and channels[0] in (*SEQUENCES, OTHER)):
                return [0] * count
        elif self.positional and channels == numbered(count):
            return list(range(count))
        raise ScanError(f"{name}: {self._mismatch(channels, unnamed)}")

    def _mismatch(self, channels: tuple[str, ...], unnamed: bool) -> str:
        wanted, held = ", ".join(self.names), ", ".join(channels)
        count = len(self.names)
        if self.names in (GREY, COLOUR, numbered(1)):
            return (
                f"it has {len(channels)} channels ({held}), but the model takes one image. "
                "Give only the sequence that the model was trained on."
            )
        if self.names == numbered(count):
            return (
                f"its channels are {held}, but the model takes {count} that are known only by "
                f"position. Give one 4D file, or files ending _0000 to _{count - 1:04}, in the "
                "order used in training."
            )
        fix = f"Give a file for each of {wanted}, named like case_{self.names[0]}.nii.gz."
        if unnamed:
            return f"its channels ({held}) have no names, and the model needs {wanted}. {fix}"
        missing = ", ".join(each for each in self.names if each not in channels)
        has = "one unnamed image" if channels in (GREY, COLOUR) else held
        return f"it lacks {missing}; it has {has}. {fix} {_DICOM_FIX}"
