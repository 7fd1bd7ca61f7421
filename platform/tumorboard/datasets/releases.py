"""The BraTS releases: how their files are named, and how each may number its labels."""

import re
from dataclasses import dataclass
from pathlib import Path

from tumorboard.datasets.mask_scheme import (
    BRATS_2021,
    BRATS_2023,
    BRATS_DECATHLON,
    BRATS_MEN_RT,
    BRATS_PAEDIATRIC,
    BRATS_POST_TREATMENT,
    MaskScheme,
)
from tumorboard.scans import VOLUME_SUFFIXES, stem_of, suffix_of


@dataclass(frozen=True, eq=False)
class Release:
    name: str
    pattern: str
    """For a mask's name, without its suffix."""
    schemes: tuple[MaskScheme, ...]
    """The likeliest first. Later years have kept a release's names and changed its labels."""


_RELEASES = (
    Release("BraTS-MEN-RT", r".*[_-]gtv", (BRATS_MEN_RT,)),
    Release("BraTS-PED", r".*brats\d*[_-]peds?[_-].*[_-]seg", (BRATS_PAEDIATRIC, BRATS_2023)),
    Release("BraTS post-treatment", r".*brats-gli-\d{5}-1\d\d[_-]seg", (BRATS_POST_TREATMENT,)),
    Release("BraTS with the new names", r".*-seg", (BRATS_2023, BRATS_POST_TREATMENT)),
    Release("BraTS with the old names", r".*_seg", (BRATS_2021,)),
    Release("Decathlon brain tumours", r"brats_\d{3}", (BRATS_DECATHLON,)),
)


def release_of(mask: Path, layout: str) -> Release | None:
    stem = stem_of(mask).lower()
    if suffix_of(mask) not in VOLUME_SUFFIXES or not (layout == "brats" or "brats" in stem):
        return None
    return next((each for each in _RELEASES if re.fullmatch(each.pattern, stem)), None)
