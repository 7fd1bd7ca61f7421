"""imagesTr/ and labelsTr/, as in the Medical Segmentation Decathlon and nnU-Net's raw data."""

import re
from dataclasses import replace
from pathlib import Path

from tumorboard.datasets.case import Case
from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.declared_labels import declared_labels
from tumorboard.datasets.layouts.pairing import Key, complain_of_missing_mask, pair_masks
from tumorboard.datasets.tree import Tree
from tumorboard.errors import TumorboardError

_FOLDER = re.compile(r"(images|labels)(tr|ts)", re.IGNORECASE)


def recognise(tree: Tree) -> bool:
    return any(file.parent.name.lower() == "imagestr" for file in tree.scans)


def collect(tree: Tree) -> Collected:
    files = [file for file in tree.scans if _FOLDER.fullmatch(file.parent.name)]
    homes = sorted({file.parent.parent for file in files})
    if len(homes) > 1:
        names = ", ".join(map(tree.name_of, homes[:5]))
        raise TumorboardError(f"There are {len(homes)} data sets here ({names}). Give one of them.")

    collected = Collected()
    images = [file for file in files if _is_image(file)]
    masks = [file for file in files if not _is_image(file)]
    test_is_labelled = any(map(_is_test, masks))
    if not test_is_labelled and any(map(_is_test, images)):
        collected.notes.append("imagesTs has no labels, so it is skipped.")
        images = [file for file in images if not _is_test(file)]
    for entry, mask in pair_masks(tree, images, masks, collected, _key):
        if mask is None:
            complain_of_missing_mask(entry, collected)
            continue
        # A picture may be one of many slices of a patient.
        patient = entry.stem if entry.is_volume_file else None
        case = Case(entry.name, entry.source, mask, patient=patient)
        if test_is_labelled:
            case = replace(case, part="test" if _is_test(mask) else "train")
        collected.cases.append(case)

    if homes and (description := homes[0] / "dataset.json").is_file():
        collected.scheme, ignore_label = declared_labels(description)
        collected.cases = [case.reading(ignore_label=ignore_label) for case in collected.cases]
        collected.accounted.add(description)
    return collected


def _is_image(file: Path) -> bool:
    return file.parent.name.lower().startswith("images")


def _is_test(file: Path) -> bool:
    return file.parent.name.lower().endswith("ts")


def _key(folders: tuple[str, ...], stem: str) -> Key:
    return ("".join(folders[-1:]).lower()[-2:], stem)
