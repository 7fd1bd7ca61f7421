"""Scans beside their masks: x.tif and x_mask.tif, as in the Kaggle LGG set."""

from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.pairing import collect_by_folders
from tumorboard.datasets.tree import Tree
from tumorboard.scans import is_dicom, is_mask_name

# Fewer masks than this are strays in a set of another kind.
_LEAST_MASK_SHARE = 0.05


def recognise(tree: Tree) -> bool:
    masks = sum(map(is_mask_name, tree.scans))
    pictures = sum(not is_dicom(file) for file in tree.scans)  # A series has one mask in all.
    return masks > 0 and masks >= _LEAST_MASK_SHARE * pictures


def collect(tree: Tree) -> Collected:
    images = [file for file in tree.scans if not is_mask_name(file)]
    return collect_by_folders(tree, images, list(filter(is_mask_name, tree.scans)))
