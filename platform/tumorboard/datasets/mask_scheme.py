"""What the values in a data set's masks mean, decided once for the whole set."""

from collections.abc import Iterable, Mapping
from typing import Self

import numpy as np

from tumorboard.datasets.mask_values import MaskValues, full_range, survey_mask
from tumorboard.errors import ScanError, TumorboardError, did_you_mean
from tumorboard.schema import Record

_BINARY_FOREGROUNDS = frozenset({1, 255, 65535})
_EACH_VALUE = "values"


class MaskScheme(Record):
    name: str
    labels: dict[int, str]
    """Each foreground value and its name."""
    regions: dict[str, tuple[int, ...]]
    """What is learned and scored: each region's name and the labels that make it up."""
    nested: bool = False
    """Whether each region lies inside the one before."""

    @classmethod
    def of_labels(cls, name: str, labels: Mapping[int, str]) -> Self:
        ordered = dict(sorted(labels.items()))
        regions: dict[str, tuple[int, ...]] = {}
        for value, label in ordered.items():
            regions[f"{label}_{value}" if label in regions else label] = (value,)
        return cls(name=name, labels=ordered, regions=regions)

    def check(self, found: MaskValues, name: str) -> None:
        if self.name == BINARY.name:
            if len(found.values) <= 1 and found.values <= _BINARY_FOREGROUNDS:
                return
            expected = "binary (0 and 1, or 0 and 255)"
        elif found.smoothed:
            raise ScanError(
                f"{name}: is a JPEG or smoothed mask in a set with exact labels. "
                "Export it again as PNG or NIfTI, resized by nearest neighbour if at all."
            )
        elif found.values <= self.labels.keys():
            return
        else:
            expected = f"'{self.name}' (0, {_listed(self.labels)})"
        if max(found.values) > 255:
            raise ScanError(
                f"{name}: holds the value {max(found.values)}. Renumber the labels from 1 to 255."
            )
        raise ScanError(
            f"{name}: holds the values {_listed(found.values)}, but the set's scheme is "
            f"{expected}. Correct the mask, or name the scheme with "
            f"--set reading.label_scheme=NAME ({', '.join(SCHEME_NAMES)})."
        )

    def encode(self, raw: np.ndarray, name: str) -> np.ndarray:
        """A uint8 label map that holds 0 and the values in `labels`."""
        found = survey_mask(raw, name)
        self.check(found, name)
        if found.smoothed:
            return (raw > full_range(raw) // 2).astype(np.uint8)
        return (raw > 0 if self.name == BINARY.name else raw).astype(np.uint8)


def _listed(values: Iterable[int]) -> str:
    ordered = sorted(values)
    return ", ".join(map(str, ordered[:8])) + (", ..." if len(ordered) > 8 else "")


def _brats(name: str, core: int, oedema: int, enhancing: int) -> MaskScheme:
    labels = {core: "non_enhancing_core", oedema: "oedema", enhancing: "enhancing"}
    return MaskScheme(
        name=name,
        labels=dict(sorted(labels.items())),
        regions={
            "whole_tumour": tuple(sorted(labels)),
            "tumour_core": (core, enhancing),
            "enhancing": (enhancing,),
        },
        nested=True,
    )


BINARY = MaskScheme.of_labels("binary", {1: "lesion"})
BRATS_2021 = _brats("brats2021", core=1, oedema=2, enhancing=4)
BRATS_2023 = _brats("brats2023", core=1, oedema=2, enhancing=3)
BRATS_DECATHLON = _brats("brats-decathlon", core=2, oedema=1, enhancing=3)
LITS = MaskScheme.of_labels("lits", {1: "liver", 2: "tumour"})

_NAMED = {s.name: s for s in (BINARY, BRATS_2021, BRATS_2023, BRATS_DECATHLON, LITS)}
SCHEME_NAMES = (*_NAMED, _EACH_VALUE)


def check_scheme_name(name: str | None) -> None:
    if name is not None and name not in SCHEME_NAMES:
        raise TumorboardError(
            f"There is no label scheme '{name}'. {did_you_mean(name, SCHEME_NAMES)}"
        )


def decide_scheme(
    masks: Iterable[MaskValues], requested: str | None = None, declared: MaskScheme | None = None
) -> MaskScheme:
    """The scheme that the user names, else the layout's, else the plainest that fits the values."""
    check_scheme_name(requested)
    if requested in _NAMED:
        return _NAMED[requested]
    drawn = [mask for mask in masks if not mask.empty]
    if requested is None:
        binary = _is_binary(drawn)
        # Binary masks are sometimes filed under BraTS names; they have no regions to nest.
        if declared is not None and not (declared.nested and drawn and binary):
            return declared
        if binary:
            return BINARY
    values = {value for mask in drawn for value in mask.values if value <= 255}
    if not values:
        return BINARY
    names = {value: f"label_{value}" if len(values) > 1 else "lesion" for value in values}
    return MaskScheme.of_labels(_EACH_VALUE, names)


def _is_binary(masks: list[MaskValues]) -> bool:
    plain = [m for m in masks if len(m.values) <= 1 and m.values <= _BINARY_FOREGROUNDS]
    if len(plain) == len(masks) or 2 * sum(mask.smoothed for mask in masks) > len(masks):
        return True
    # Among 0/255 masks an odd value is a fault; among 0/1 masks a 2 may well be a rare class.
    return sum(mask.values != {1} for mask in plain) >= 0.9 * len(masks)
