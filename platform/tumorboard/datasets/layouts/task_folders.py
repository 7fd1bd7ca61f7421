"""Class folders, and beside them a folder in which scans have masks or outlines.

A picture that is in both places is one case, with its class and its mask.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path

from tumorboard.datasets.case import Case
from tumorboard.datasets.layouts import class_folders
from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.folder_names import (
    MASK_FOLDER,
    TASK_FOLDER,
    looks_like_class,
    mostly_ids,
    some_of,
)
from tumorboard.datasets.layouts.folders import telling_folders, top_folders
from tumorboard.datasets.layouts.outlined_files import match_outlines
from tumorboard.datasets.layouts.outlines import add_outlined_cases
from tumorboard.datasets.layouts.pairing import add_paired_cases, are_enough_masks, pair_masks
from tumorboard.datasets.names import PARTS, class_key, part_named
from tumorboard.datasets.tree import Tree, shared_folders
from tumorboard.errors import TumorboardError
from tumorboard.scans import is_mask_name


@dataclass
class _Sides:
    """The scans under the top folders that hold masks or outlines, and under the others."""

    masked_tops: set[str] = field(default_factory=set)
    plain_tops: set[str] = field(default_factory=set)
    images: list[Path] = field(default_factory=list)
    masks: list[Path] = field(default_factory=list)
    plain: list[Path] = field(default_factory=list)


def recognise(tree: Tree) -> bool:
    sides = _sides(tree, match_outlines(tree, Collected()))
    if not sides.images or not sides.plain:
        return False
    classes = top_folders(telling_folders({tree.folders_of(file) for file in sides.plain}))
    if mostly_ids(classes) and mostly_ids(sides.masked_tops):
        return False  # Patients, of whom some have no masks.
    plain = set(map(_digest, sides.plain))
    repeated = 2 * sum(_digest(file) in plain for file in sides.images) > len(sides.images)
    named = any(map(TASK_FOLDER.fullmatch, sides.masked_tops | sides.plain_tops))
    if (repeated or named) and len(classes) > 1:
        return class_folders.recognise(tree.with_scans(sides.plain))
    # Otherwise the top folders are classes, of which some have no masks: if that is plausible.
    odd_one = any(map(looks_like_class, classes)) and (
        len(classes) > 1 and not any(map(looks_like_class, sides.masked_tops))
    )
    if repeated or odd_one:
        raise TumorboardError(
            f"The layout is unclear: scans have masks in {some_of(sides.masked_tops)} but not in "
            f"{some_of(sides.plain_tops)}, and these folders do not look like classes of one set. "
            "If one place gives classes and the other masks, add --set "
            "reading.layout=task-folders. Otherwise give only the folder that you mean, or a "
            "table with 'image', 'mask' and 'label' columns."
        )
    return False


def collect(tree: Tree) -> Collected:
    masked = Collected()
    outlined = match_outlines(tree, masked)
    sides = _sides(tree, outlined)
    if sides.masks:
        add_paired_cases(pair_masks(tree, sides.images, sides.masks, masked), masked)
    else:
        add_outlined_cases(tree.with_scans(sides.images), outlined, masked)
    labelled = class_folders.collect(tree.with_scans(sides.plain))
    masked.problems += labelled.problems
    masked.notes += labelled.notes
    masked.accounted |= labelled.accounted
    _join(masked, labelled.cases)
    return masked


def _sides(tree: Tree, outlined: Collection[Path]) -> _Sides:
    paths = {
        file: tuple(name for name in tree.folders_of(file) if not part_named(name))
        for file in tree.scans
    }
    depth = len(shared_folders(set(paths.values())))
    images: dict[str, list[Path]] = defaultdict(list)
    masks: dict[str, list[Path]] = defaultdict(list)
    for file, path in paths.items():
        top, *below = path[depth:] or ("",)
        is_mask = is_mask_name(file) or any(map(MASK_FOLDER.fullmatch, below))
        (masks if is_mask else images)[top].append(file)

    sides = _Sides()
    if any(MASK_FOLDER.fullmatch(top) and not TASK_FOLDER.fullmatch(top) for top in images):
        return sides  # images/ beside masks/
    for top in sorted(images.keys() | masks.keys()):
        files = images[top] + masks[top]
        if images[top] and (
            are_enough_masks(len(masks[top]), files) or any(file in outlined for file in files)
        ):
            sides.masked_tops.add(top)
            sides.images += images[top]
            sides.masks += masks[top]
        else:
            sides.plain_tops.add(top)
            sides.plain += files
    return sides


def _join(collected: Collected, labelled: list[Case]) -> None:
    """Gives each labelled case the mask of its copy. Other masked cases stay cases of their own."""
    content = {case.name: _content(case) for case in collected.cases + labelled}
    keys: list[Callable[[Case], Hashable]] = [
        # A set may hold one picture under several names, each with a mask of its own.
        lambda case: (content[case.name], case.name.rpartition("/")[2], case.part),
        lambda case: (content[case.name], case.name.rpartition("/")[2]),
        lambda case: content[case.name],
    ]
    joined, masked = [], collected.cases
    for key in keys:
        waiting = defaultdict(list)
        for case in reversed(labelled):
            waiting[key(case)].append(case)
        alone = []
        for case in masked:
            copies = waiting[key(case)]
            if copies and class_key(case.label or "") in ("", class_key(copies[-1].label or "")):
                joined.append((copies.pop(), case))
            else:
                alone.append(case)
        masked, labelled = alone, [case for left in waiting.values() for case in reversed(left)]

    collected.cases = masked + labelled
    for case, copy in joined:
        part = min(filter(None, (case.part, copy.part)), key=PARTS.index, default=None)
        patient = case.patient or copy.patient
        collected.cases.append(replace(case, mask=copy.mask, patient=patient, part=part))
        collected.accounted.update(_files(copy))
    if joined:
        case, copy = joined[0]
        collected.notes.append(
            f"{len(joined)} scan(s) are both in a class's folder and beside a mask or an outline, "
            f"such as '{case.name}' and '{copy.name}'. Each is one case."
        )
    if torn := [case for case, copy in joined if len({case.part, copy.part} - {None}) > 1]:
        collected.notes.append(
            f"The two places put {len(torn)} of them in different parts, such as "
            f"'{torn[0].name}'. Each stays in the earlier of train, validation and test."
        )


def _files(case: Case) -> list[Path]:
    return [file for part in case.source.parts for file in part.files]


def _content(case: Case) -> frozenset[bytes | Path]:
    return frozenset(map(_digest, _files(case)))


def _digest(file: Path) -> bytes | Path:
    try:
        with file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").digest()
    except OSError:
        return file  # It matches no other, and the audit reports why it cannot be read.
