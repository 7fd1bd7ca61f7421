"""BraTS: four sequence files and a `seg` file for each case, under the old or the new names."""

import re

from tumorboard.datasets.case import Case
from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.folders import looks_like_id, part_in
from tumorboard.datasets.layouts.pairing import complain_of_missing_mask, pair_masks
from tumorboard.datasets.mask_scheme import BRATS_2021, BRATS_2023
from tumorboard.datasets.names import part_named
from tumorboard.datasets.tree import Tree
from tumorboard.errors import TumorboardError
from tumorboard.scans import VOLUME_SUFFIXES, is_mask_name, stem_of, suffix_of

_OLD_ENDINGS = frozenset({"_t1", "_t1ce", "_t2", "_flair", "_seg"})
_NEW_ENDINGS = frozenset({"-t1n", "-t1c", "-t2w", "-t2f", "-seg"})
_TIME_POINT = re.compile(r"(?<=-\d{5})-\d{3}$")


def recognise(tree: Tree) -> bool:
    endings = _endings(tree)
    if endings >= _OLD_ENDINGS or endings >= _NEW_ENDINGS:
        return True
    named = any(file.name.lower().startswith("brats") for file in tree.scans)
    return named and not endings.isdisjoint({"_seg", "-seg"})


def collect(tree: Tree) -> Collected:
    endings = _endings(tree)
    if {"_seg", "-seg"} <= endings:
        raise TumorboardError(
            "Cases have both the old BraTS names (_seg) and the new ones (-seg), whose masks "
            "number the labels differently. Give one release at a time."
        )
    collected = Collected(scheme=BRATS_2023 if endings & {"-seg", "-t1c"} else BRATS_2021)
    volumes = [file for file in tree.scans if suffix_of(file) in VOLUME_SUFFIXES]
    images = [file for file in volumes if not is_mask_name(file)]
    for entry, mask in pair_masks(tree, images, filter(is_mask_name, volumes), collected):
        if mask is None:
            complain_of_missing_mask(entry, collected)
            continue
        patient = _TIME_POINT.sub("", entry.stem or entry.name.rpartition("/")[2])
        label = next(filter(_names_a_class, reversed(entry.folders[:-1])), None)
        collected.cases.append(
            Case(entry.name, entry.source, mask, label, patient, part_in(entry.folders))
        )
    return collected


def _names_a_class(folder: str) -> bool:
    """HGG and LGG do; the folder of a release does not."""
    return not (part_named(folder) or looks_like_id(folder) or "brats" in folder.lower())


def _endings(tree: Tree) -> set[str]:
    stems = (stem_of(file).lower() for file in tree.scans if suffix_of(file) in VOLUME_SUFFIXES)
    return {match[0] for stem in stems if (match := re.search(r"[_-][a-z0-9]+$", stem))}
