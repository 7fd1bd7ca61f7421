"""Matches scans with their masks, and reports each one that is left without a partner."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tumorboard.datasets.case import Case
from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.entries import Entry, gather, single_file
from tumorboard.datasets.layouts.folder_names import IMAGE_FOLDER, MASK_FOLDER, mostly_ids, some_of
from tumorboard.datasets.layouts.folders import (
    doubt_note,
    doubtful_classes,
    meanings_of,
    sign_of_patients,
    telling_folders,
)
from tumorboard.datasets.names import composed
from tumorboard.datasets.tree import Tree
from tumorboard.scans import is_dicom, stem_of

Key = tuple[str, ...]
KeyMaker = Callable[[tuple[str, ...], str], Key]
Paired = list[tuple[Entry, Path | None]]

_MASK_ENDING = re.compile(r"(^|[_. -])(mask|seg|segmentation|label|gt)$", re.IGNORECASE)
_ROLE_PREFIX = re.compile(r"^(image|img|mask|label|seg)[_ -]?(?=\d)", re.IGNORECASE)
# Fewer masks than this are strays in a set of another kind.
_LEAST_MASK_SHARE = 0.05


def are_enough_masks(masks: int, files: Iterable[Path]) -> bool:
    # A DICOM series has one mask in all.
    return masks > 0 and masks >= _LEAST_MASK_SHARE * sum(not is_dicom(file) for file in files)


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

    def own_keys(entry: Entry) -> list[Key]:
        is_folder = entry.series is not None and len(entry.files) > 1
        places = (entry.folders, entry.folders[:-1]) if is_folder else (entry.folders,)
        return [key_of(folders, entry.stem) for folders in places]

    def has_own_mask(entry: Entry) -> bool:
        """A mask named after a folder that a study's series share is the study's."""
        is_shared = len(entry.files) > 1 and entry.name != "/".join(entry.folders)
        return not is_shared and any(key in masks_at for key in own_keys(entry))

    entries = [single_file(tree, file) for file in alone]
    entries += gather(tree, others, collected, has_own_mask)

    in_folder = Counter(entry.folders for entry in entries)
    keys = []
    for entry in entries:
        options = own_keys(entry)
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
            complain_of_lone_mask(tree, mask, collected)
    return paired


def only_mask(tree: Tree, entry: Entry, masks: Sequence[Path], collected: Collected) -> Path | None:
    """For layouts in which a mask itself says whose it is."""
    if len(masks) == 1:
        return masks[0]
    if masks:
        cause = f"{' and '.join(map(tree.name_of, masks[:3]))} are both masks of it"
        fix = "Keep one, or name the one to use in the 'mask' column of a table."
        collected.complain(entry.name, "ambiguous", cause, fix, *entry.files, *masks)
    else:
        complain_of_missing_mask(entry, collected)
    return None


def complain_of_lone_mask(tree: Tree, mask: Path, collected: Collected) -> None:
    fix = "Add its scan under the same name, or remove the mask."
    collected.complain(tree.name_of(mask), "missing_image", "this mask has no scan", fix, mask)


def complain_of_missing_mask(entry: Entry, collected: Collected) -> None:
    fix = "Add its mask (all zeros if there is no lesion), or remove the scan."
    collected.complain(entry.name, "missing_mask", "this scan has no mask", fix, *entry.files)


def collect_by_folders(tree: Tree, images: Sequence[Path], masks: Sequence[Path]) -> Collected:
    collected = Collected()
    add_paired_cases(pair_masks(tree, images, masks, collected), collected)
    return collected


def add_paired_cases(paired: Paired, collected: Collected, class_is_enough: bool = False) -> None:
    """Cases from paired files, with the class, patient and part that their folders give."""
    telling = telling_folders({entry.folders for entry, _ in paired})
    sign = None
    if (tops := doubtful_classes(telling)) and not mostly_ids(tops):
        sign = sign_of_patients(telling, [entry for entry, _ in paired])
        collected.notes.append(
            f"The folders ({some_of(tops)}) are taken as patients, as {sign}. If they are classes, "
            "give a table with 'image', 'mask' and 'label' columns."
            if sign
            else doubt_note(tops, "say so with --set 'reading.patient_pattern=([^/]+)/'")
        )
    meanings = meanings_of(telling, top_is_patient=sign is not None)
    masked_classes = {meanings[entry.folders].label for entry, mask in paired if mask}
    for entry, mask in paired:
        meant = meanings[entry.folders]
        # A class with no masks at all, such as the healthy one, is still good for classifying.
        if mask or (meant.label and (class_is_enough or meant.label not in masked_classes)):
            patient = entry.patient or meant.patient
            collected.cases.append(
                Case(entry.name, entry.source, mask, meant.label, patient, meant.part)
            )
        else:
            complain_of_missing_mask(entry, collected)
