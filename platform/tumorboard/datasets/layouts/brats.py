"""BraTS: sequence files and a `seg` or `gtv` file for each case, under old or new names."""

import re
from dataclasses import replace

from tumorboard.datasets.case import Case
from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.folder_names import TASK_FOLDER, looks_like_id
from tumorboard.datasets.layouts.folders import part_in
from tumorboard.datasets.layouts.pairing import (
    Key,
    complain_of_missing_mask,
    key_by_place,
    pair_masks,
)
from tumorboard.datasets.names import part_named
from tumorboard.datasets.tree import Tree
from tumorboard.scans import VOLUME_SUFFIXES, is_mask_name, stem_of, suffix_of

_OLD_ENDINGS = frozenset({"_t1", "_t1ce", "_t2", "_flair", "_seg"})
_NEW_ENDINGS = frozenset({"-t1n", "-t1c", "-t2w", "-t2f", "-seg"})
_TIME_POINT = re.compile(r"(?<=-\d{5})-\d{3}$|(?<=-RT-\d{4})-\d$")
_TARGET_VOLUME = re.compile(r"[_-]gtv$", re.IGNORECASE)
_GRADES = ("HGG", "LGG")


def recognise(tree: Tree) -> bool:
    endings = _endings(tree)
    if endings >= _OLD_ENDINGS or endings >= _NEW_ENDINGS:
        return True
    named = any(file.name.lower().startswith("brats") for file in tree.scans)
    return named and not endings.isdisjoint({"_seg", "-seg", "_gtv"})


def collect(tree: Tree) -> Collected:
    collected = Collected()
    volumes = [file for file in tree.scans if suffix_of(file) in VOLUME_SUFFIXES]
    images = [file for file in volumes if not is_mask_name(file)]
    for entry, mask in pair_masks(tree, images, filter(is_mask_name, volumes), collected, _key):
        if mask is None:
            complain_of_missing_mask(entry, collected)
            continue
        patient = _TIME_POINT.sub("", entry.stem or entry.name.rpartition("/")[2])
        label = next(filter(_names_a_class, reversed(entry.folders[:-1])), None)
        collected.cases.append(
            Case(entry.name, entry.source, mask, label, patient, part_in(entry.folders))
        )
    collected.cases = _without_release_classes(collected.cases)
    return collected


def _key(folders: tuple[str, ...], stem: str) -> Key:
    return key_by_place(folders, _TARGET_VOLUME.sub("", stem))


def _without_release_classes(cases: list[Case]) -> list[Case]:
    """Folders that do no more than keep the old names from the new are not classes."""
    held = {
        (case.label, stem_of(case.mask).lower().endswith("-seg")) for case in cases if case.mask
    }
    labels = {label for label, _ in held}
    if len({new for _, new in held}) < 2 or len(labels) < len(held):
        return cases
    return [c if (c.label or "").upper() in _GRADES else replace(c, label=None) for c in cases]


def _names_a_class(folder: str) -> bool:
    """HGG and LGG do; the folder of a release does not."""
    other = part_named(folder) or looks_like_id(folder) or TASK_FOLDER.fullmatch(folder)
    return not (other or "brats" in folder.lower())


def _endings(tree: Tree) -> set[str]:
    stems = (stem_of(file).lower() for file in tree.scans if suffix_of(file) in VOLUME_SUFFIXES)
    return {match[0] for stem in stems if (match := re.search(r"[_-][a-z0-9]+$", stem))}
