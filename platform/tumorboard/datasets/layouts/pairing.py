"""Matches scans with their masks, and reports each one that is left without a partner."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tumorboard.datasets.case import Case
from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.entries import Entry, gather, single_file
from tumorboard.datasets.layouts.folders import IMAGE_FOLDER, MASK_FOLDER, places_of
from tumorboard.datasets.names import composed
from tumorboard.datasets.tree import Tree
from tumorboard.scans import stem_of

Key = tuple[str, ...]
KeyMaker = Callable[[tuple[str, ...], str], Key]
Paired = list[tuple[Entry, Path | None]]

_MASK_ENDING = re.compile(r"(^|[_. -])(mask|seg|segmentation|label|gt)$", re.IGNORECASE)
_ROLE_PREFIX = re.compile(r"^(image|img|mask|label|seg)[_ -]?(?=\d)", re.IGNORECASE)


def key_by_place(folders: tuple[str, ...], stem: str) -> Key:
    """The same for a/images/x.png, a/masks/x.png and a/x_mask.png."""
    kept = [n for n in folders if not IMAGE_FOLDER.fullmatch(n) and not MASK_FOLDER.fullmatch(n)]
    stem = _ROLE_PREFIX.sub("", _MASK_ENDING.sub("", stem))
    return tuple(name.casefold() for name in (*kept, stem))


def pair_masks(
    tree: Tree,
    images: Iterable[Path],
    masks: Iterable[Path],
    collected: Collected,
    key_of: KeyMaker = key_by_place,
) -> Paired:
    def key_of_file(file: Path) -> Key:
        return key_of(tree.folders_of(file), composed(stem_of(file)))

    masks_at: dict[Key, list[Path]] = defaultdict(list)
    for mask in masks:
        masks_at[key_of_file(mask)].append(mask)
    # A file with a mask of its own is a case, even if it could be a slice or a sequence of one.
    alone: list[Path] = []
    others: list[Path] = []
    for file in images:
        (alone if key_of_file(file) in masks_at else others).append(file)
    entries = [single_file(tree, file) for file in alone] + gather(tree, others, collected)

    in_folder = Counter(entry.folders for entry in entries)
    keys = []
    for entry in entries:
        options = [key_of(entry.folders, entry.stem)]
        if entry.series is not None and len(entry.files) > 1:
            options.append(key_of(entry.folders[:-1], entry.stem))
        if in_folder[entry.folders] == 1:
            options.append(key_of(entry.folders, ""))  # case/image.nii beside case/mask.nii
        keys.append(next((key for key in options if key in masks_at), None))

    claims = Counter(keys)
    paired: Paired = []
    for entry, key in zip(entries, keys, strict=True):
        if key is None:
            paired.append((entry, None))
        elif len(masks_at[key]) == 1 and claims[key] == 1:
            paired.append((entry, masks_at[key][0]))
        else:
            names = " and ".join(map(tree.name_of, masks_at[key]))
            cause = (
                f"{names} both match it" if claims[key] == 1 else f"another scan matches {names}"
            )
            fix = "Keep one scan and one mask of each name."
            collected.complain(entry.name, "ambiguous", cause, fix, *entry.files, *masks_at[key])
    for key in masks_at.keys() - claims.keys():
        for mask in masks_at[key]:
            fix = "Add its scan under the same name, or remove the mask."
            collected.complain(
                tree.name_of(mask), "missing_image", "this mask has no scan", fix, mask
            )
    return paired


def complain_of_missing_mask(entry: Entry, collected: Collected) -> None:
    fix = "Add its mask (all zeros if there is no lesion), or remove the scan."
    collected.complain(entry.name, "missing_mask", "this scan has no mask", fix, *entry.files)


def collect_by_folders(tree: Tree, images: Sequence[Path], masks: Sequence[Path]) -> Collected:
    """Cases from paired files, with the class, patient and part that their folders give."""
    collected = Collected()
    paired = pair_masks(tree, images, masks, collected)
    places = places_of({entry.folders for entry, _ in paired})
    masked_classes = {places[entry.folders].label for entry, mask in paired if mask}
    for entry, mask in paired:
        place = places[entry.folders]
        # A class with no masks at all, such as the healthy one, is still good for classifying.
        if mask is None and (place.label is None or place.label in masked_classes):
            complain_of_missing_mask(entry, collected)
        else:
            patient = entry.patient or place.patient
            collected.cases.append(
                Case(entry.name, entry.source, mask, place.label, patient, place.part)
            )
    return collected
