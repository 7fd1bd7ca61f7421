"""What the values in a data set's masks mean, and how one scheme's are said in another."""

import re
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Self

import numpy as np

from tumorboard.datasets.mask_values import MaskValues, full_range, survey_mask
from tumorboard.datasets.tissues import Tissue, innermost_tissue, name_key
from tumorboard.errors import ScanError, TumorboardError, did_you_mean
from tumorboard.scans.segments import MAX_LABEL
from tumorboard.schema import Record

_BINARY_FOREGROUNDS = frozenset({1, 255, 65535})
_BRATS_TISSUES = frozenset({"non_enhancing_core", "oedema", "enhancing"})
EACH_VALUE = "values"
SEGMENTS = "segments"
EITHER_ADULT = "brats"
"""Each mask is read as `brats2021` or `brats2023`, whichever its values fit."""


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

    @classmethod
    def of_regions(
        cls, name: str, regions: Mapping[str, tuple[int, ...]], labels: Mapping[int, str]
    ) -> Self:
        outer_first = dict(sorted(regions.items(), key=lambda region: -len(region[1])))
        nested = all(set(inner) < set(outer) for outer, inner in pairwise(outer_first.values()))
        return cls(
            name=name,
            labels=dict(sorted(labels.items())),
            regions=outer_first if nested else dict(regions),
            nested=nested,
        )

    @property
    def dtype(self) -> np.dtype:
        return np.min_scalar_type(max(self.labels))

    @property
    def overlapping(self) -> bool:
        return sum(map(len, self.regions.values())) > len(self.labels)

    @property
    def named(self) -> bool:
        """Whether its names say more than its numbers."""
        return not all(re.fullmatch(r"lesion|label_\d+", region) for region in self.regions)

    @property
    def tissues(self) -> dict[int, Tissue | None]:
        return {
            value: innermost_tissue([label]) or innermost_tissue(self._regions_with(value))
            for value, label in self.labels.items()
        }

    def values_in(self, other: "MaskScheme") -> dict[int, int] | None:
        """Each label's value in another scheme, going by names; None if one has no match."""
        if other == self:
            return {value: value for value in self.labels}
        if not (self.named and other.named):
            return None
        # With fewer tissues, a BraTS region would lack a part that was simply never drawn.
        if other in BRATS_SCHEMES and set(self.tissues.values()) >= _BRATS_TISSUES:
            by_tissue = {tissue: value for value, tissue in other.tissues.items()}
            # Adult schemes count a cyst with the rest of the core, and a cavity as no tumour.
            by_tissue.setdefault("cyst", by_tissue["non_enhancing_core"])
            by_tissue.setdefault("resection_cavity", 0)
            matches = {value: by_tissue.get(tissue) for value, tissue in self.tissues.items()}
        elif other in BRATS_SCHEMES:
            return None
        else:
            by_name = {name_key(label): value for value, label in other.labels.items()}
            matches = {value: by_name.get(name_key(label)) for value, label in self.labels.items()}
        known = {value: match for value, match in matches.items() if match is not None}
        return known if len(known) == len(matches) else None

    def regions_in(self, other: "MaskScheme") -> list[tuple[int, ...]] | None:
        """The values of another scheme that make up each of this one's regions, if that is sure."""
        theirs = {name_key(name): values for name, values in other.regions.items()}
        own = [name_key(name) for name in self.regions]
        if set(self.regions) <= set(other.regions):
            return [other.regions[name] for name in self.regions]
        if self in BRATS_SCHEMES and (ours := other.values_in(self)):
            return [tuple(v for v in ours if ours[v] in values) for values in self.regions.values()]
        if set(own) <= set(theirs) and len(theirs) == len(other.regions):
            return [theirs[name] for name in own]
        if len(other.regions) == len(own) == 1:
            return [*other.regions.values()]
        # Numbers decide only where no names speak against them.
        if self.labels.keys() != other.labels.keys():
            return None
        numbered_freely = other.name == SEGMENTS or self.overlapping or other.overlapping
        if self.named and (numbered_freely or set(own) & set(theirs)):
            return None
        return [*self.regions.values()]

    def _regions_with(self, value: int) -> list[str]:
        return [name for name, values in self.regions.items() if value in values]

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
        if max(found.values) > MAX_LABEL:
            raise ScanError(
                f"{name}: holds the value {max(found.values)}. Renumber the labels from 1 to "
                f"{MAX_LABEL}."
            )
        raise ScanError(
            f"{name}: holds the values {_listed(found.values)}, but the set's scheme is "
            f"{expected}. Correct the mask, or name the scheme with "
            f"--set reading.label_scheme=NAME ({', '.join(SCHEME_NAMES)})."
        )

    def encode(self, raw: np.ndarray, name: str) -> np.ndarray:
        """A label map that holds 0 and the values in `labels`."""
        found = survey_mask(raw, name)
        self.check(found, name)
        if found.smoothed:
            return (raw > full_range(raw) // 2).astype(np.uint8)
        return (raw > 0 if self.name == BINARY.name else raw).astype(self.dtype)


def _listed(values: Iterable[int]) -> str:
    ordered = sorted(values)
    return ", ".join(map(str, ordered[:8])) + (", ..." if len(ordered) > 8 else "")


def _brats(name: str, **values: int) -> MaskScheme:
    core = sorted(values[t] for t in ("non_enhancing_core", "cyst", "enhancing") if t in values)
    regions = {
        "whole_tumour": tuple(sorted([*core, values["oedema"]])),
        "tumour_core": tuple(core),
        "enhancing": (values["enhancing"],),
    }
    if cavity := values.get("resection_cavity"):
        regions["resection_cavity"] = (cavity,)
    labels = dict(sorted((value, tissue) for tissue, value in values.items()))
    return MaskScheme(name=name, labels=labels, regions=regions, nested=not cavity)


BINARY = MaskScheme.of_labels("binary", {1: "lesion"})
BRATS_2021 = _brats("brats2021", non_enhancing_core=1, oedema=2, enhancing=4)
BRATS_2023 = _brats("brats2023", non_enhancing_core=1, oedema=2, enhancing=3)
BRATS_DECATHLON = _brats("brats-decathlon", oedema=1, non_enhancing_core=2, enhancing=3)
BRATS_PAEDIATRIC = _brats("brats-ped", enhancing=1, non_enhancing_core=2, cyst=3, oedema=4)
BRATS_POST_TREATMENT = _brats(
    "brats-post-treatment", non_enhancing_core=1, oedema=2, enhancing=3, resection_cavity=4
)
BRATS_MEN_RT = MaskScheme.of_labels("brats-men-rt", {1: "gross_tumour_volume"})
LITS = MaskScheme.of_labels("lits", {1: "liver", 2: "tumour"})

BRATS_SCHEMES = (BRATS_POST_TREATMENT, BRATS_2023, BRATS_2021, BRATS_DECATHLON, BRATS_PAEDIATRIC)
"""A set that pools several of these takes the first of them."""
NAMED_SCHEMES = {s.name: s for s in (BINARY, *BRATS_SCHEMES, BRATS_MEN_RT, LITS)}
SCHEME_NAMES = (*NAMED_SCHEMES, EITHER_ADULT, EACH_VALUE)


def check_scheme_name(name: str | None) -> None:
    if name is not None and name not in SCHEME_NAMES:
        raise TumorboardError(
            f"There is no label scheme '{name}'. {did_you_mean(name, SCHEME_NAMES)}"
        )


def scheme_of_values(masks: Iterable[MaskValues]) -> MaskScheme:
    """A class for each value."""
    values = {value for mask in masks for value in mask.values if value <= MAX_LABEL}
    if not values:
        return BINARY
    names = {value: f"label_{value}" if len(values) > 1 else "lesion" for value in values}
    return MaskScheme.of_labels(EACH_VALUE, names)


def are_binary(masks: Iterable[MaskValues]) -> bool:
    masks = [mask for mask in masks if not mask.empty]
    plain = [m for m in masks if len(m.values) <= 1 and m.values <= _BINARY_FOREGROUNDS]
    if len(plain) == len(masks) or 2 * sum(mask.smoothed for mask in masks) > len(masks):
        return True
    # Among 0/255 masks an odd value is a fault; among 0/1 masks a 2 may well be a rare class.
    return sum(mask.values != {1} for mask in plain) >= 0.9 * len(masks)
