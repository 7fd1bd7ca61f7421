"""images/ and masks/, at the top or inside the folders of parts, classes or patients."""

from pathlib import Path

from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.folder_names import MASK_FOLDER
from tumorboard.datasets.layouts.pairing import collect_by_folders
from tumorboard.datasets.tree import Tree


def recognise(tree: Tree) -> bool:
    return any(_is_mask(tree, file) for file in tree.scans)


def collect(tree: Tree) -> Collected:
    images: list[Path] = []
    masks: list[Path] = []
    for file in tree.scans:
        (masks if _is_mask(tree, file) else images).append(file)
    return collect_by_folders(tree, images, masks)


def _is_mask(tree: Tree, file: Path) -> bool:
    return any(map(MASK_FOLDER.fullmatch, tree.folders_of(file)))
