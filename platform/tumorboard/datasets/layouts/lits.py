"""LiTS: volume-N and segmentation-N, in any folders."""

import re
from pathlib import Path

from tumorboard.datasets.case import Case
from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.folders import part_in
from tumorboard.datasets.layouts.pairing import Key, complain_of_missing_mask, pair_masks
from tumorboard.datasets.mask_scheme import LITS
from tumorboard.datasets.tree import Tree
from tumorboard.scans import stem_of


def recognise(tree: Tree) -> bool:
    return bool(_named(tree, "volume") and _named(tree, "segmentation"))


def collect(tree: Tree) -> Collected:
    collected = Collected(scheme=LITS)
    images, masks = _named(tree, "volume"), _named(tree, "segmentation")
    for entry, mask in pair_masks(tree, images, masks, collected, _key):
        if mask is None:
            complain_of_missing_mask(entry, collected)
        else:
            part = part_in(entry.folders)
            collected.cases.append(Case(entry.name, entry.source, mask, None, entry.stem, part))
    return collected


def _named(tree: Tree, role: str) -> list[Path]:
    pattern = re.compile(rf"{role}-\d+", re.IGNORECASE)
    return [file for file in tree.scans if pattern.fullmatch(stem_of(file))]


def _key(folders: tuple[str, ...], stem: str) -> Key:
    return (part_in(folders) or "", stem.rpartition("-")[2])
