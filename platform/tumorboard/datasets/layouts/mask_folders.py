"""images/ and masks/, at the top or inside the folders of parts, classes or patients."""

from pathlib import Path

from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.declared_labels import declared_labels
from tumorboard.datasets.layouts.folder_names import MASK_FOLDER
from tumorboard.datasets.layouts.pairing import collect_by_folders
from tumorboard.datasets.tree import Tree
from tumorboard.errors import TumorboardError


def recognise(tree: Tree) -> bool:
    return any(_is_mask(tree, file) for file in tree.scans)


def collect(tree: Tree) -> Collected:
    images: list[Path] = []
    masks: list[Path] = []
    for file in tree.scans:
        (masks if _is_mask(tree, file) else images).append(file)
    collected = collect_by_folders(tree, images, masks)
    beside = {mask.parent.parent / "dataset.json" for mask in masks}
    declared = {path: declared_labels(path) for path in tree.listing.files if path in beside}
    for path, labels in declared.items():
        if labels != declared[first := next(iter(declared))]:
            raise TumorboardError(
                f"{tree.name_of(path)}: its labels are not those of {tree.name_of(first)}. "
                "Train on one set at a time."
            )
    if declared:
        collected.scheme, ignore_label = next(iter(declared.values()))
        collected.cases = [case.reading(ignore_label=ignore_label) for case in collected.cases]
        collected.accounted.update(declared)
    return collected


def _is_mask(tree: Tree, file: Path) -> bool:
    return any(map(MASK_FOLDER.fullmatch, tree.folders_of(file)))
