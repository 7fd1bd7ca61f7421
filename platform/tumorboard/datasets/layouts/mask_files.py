"""Scans beside their masks: x.tif and x_mask.tif, as in the Kaggle LGG set."""

from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.pairing import are_enough_masks, collect_by_folders
from tumorboard.datasets.tree import Tree
from tumorboard.scans import is_mask_name


def recognise(tree: Tree) -> bool:
    return are_enough_masks(sum(map(is_mask_name, tree.scans)), tree.scans)


def collect(tree: Tree) -> Collected:
    images = [file for file in tree.scans if not is_mask_name(file)]
    return collect_by_folders(tree, images, list(filter(is_mask_name, tree.scans)))
