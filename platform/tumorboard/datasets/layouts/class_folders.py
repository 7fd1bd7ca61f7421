"""A folder for each class, with or without Training/ and Testing/ and folders for patients."""

from tumorboard.datasets.case import Case
from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.entries import gather
from tumorboard.datasets.layouts.folder_names import mostly_ids, some_of
from tumorboard.datasets.layouts.folders import (
    doubt_note,
    doubtful_classes,
    meanings_of,
    shared_subfolders,
    sign_of_patients,
    telling_folders,
    top_folders,
)
from tumorboard.datasets.tree import Tree
from tumorboard.errors import TumorboardError
from tumorboard.scans import is_mask_name

_FORCE = "--set reading.layout=class-folders"
_ADD_TABLE = "a table with 'patient' and 'label' columns"


def recognise(tree: Tree) -> bool:
    telling = telling_folders({tree.folders_of(file) for file in tree.scans})
    tops = top_folders(telling)
    sign = None
    if mostly_ids(tops) and any(len(name) > 1 for name in tops):
        sign = "they are named like ids"
    elif doubtful_classes(telling):
        sign = sign_of_patients(telling, gather(tree, tree.scans, Collected()))
    if sign:
        raise TumorboardError(
            f"The layout is unclear: the folders ({some_of(tops)}) look like patients, as {sign}, "
            f"and there are no masks or labels. Add {_ADD_TABLE} or, if they are classes, add "
            f"{_FORCE}."
        )
    if shared := shared_subfolders(telling.values()):
        raise TumorboardError(
            f"The layout is unclear: the classes could be the outer folders ({some_of(tops)}) or "
            f"the inner ones ({some_of(shared)}). For the outer ones, add {_FORCE}; otherwise "
            "give a table with 'image' and 'label' columns."
        )
    return bool(tops) or (bool(tree.scans) and _wrapper_class(tree) is not None)


def collect(tree: Tree) -> Collected:
    collected = Collected()
    for mask in filter(is_mask_name, tree.scans):
        cause, fix = "this looks like a mask, but most scans have none", "Remove or rename it."
        collected.complain(tree.name_of(mask), "ambiguous", cause, fix, mask)
    images = (file for file in tree.scans if not is_mask_name(file))
    entries = gather(tree, images, collected, stands_alone=lambda _: False)
    paths = {entry.folders for entry in entries}
    meanings = meanings_of(paths, top_is_class=True)
    if doubtful := doubtful_classes(telling_folders(paths)):
        collected.notes.append(doubt_note(doubtful, f"add {_ADD_TABLE}"))
    only_class = None if any(each.label for each in meanings.values()) else _wrapper_class(tree)
    for entry in entries:
        meant = meanings[entry.folders]
        if label := meant.label or only_class:
            patient = entry.patient or meant.patient
            collected.cases.append(Case(entry.name, entry.source, None, label, patient, meant.part))
        else:
            cause, fix = "it is in no class's folder", "Move it into one, or remove it."
            collected.complain(entry.name, "missing_label", cause, fix, *entry.files)
    return collected


def _wrapper_class(tree: Tree) -> str | None:
    """A lone class folder cannot be told from a wrapping one until its scans have no other."""
    telling = telling_folders([tree.wrappers])[tree.wrappers]
    return telling[-1] if telling else None
