"""A folder for each class, with or without Training/ and Testing/ and folders for patients."""

from tumorboard.datasets.case import Case
from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.entries import gather
from tumorboard.datasets.layouts.folders import (
    mostly_ids,
    places_of,
    shared_subfolders,
    telling_folders,
)
from tumorboard.datasets.tree import Tree
from tumorboard.errors import TumorboardError
from tumorboard.scans import is_mask_name

_FORCE = "--set reading.layout=class-folders"


def recognise(tree: Tree) -> bool:
    paths = telling_folders({tree.folders_of(file) for file in tree.scans}).values()
    tops = sorted({names[0] for names in paths if names})
    if shared := shared_subfolders(paths):
        raise TumorboardError(
            f"The layout is unclear: the classes could be the outer folders ({_some(tops)}) or "
            f"the inner ones ({_some(shared)}). For the outer ones, add {_FORCE}; otherwise give "
            "a table with 'image' and 'label' columns."
        )
    if mostly_ids(tops) and any(len(name) > 1 for name in tops):
        raise TumorboardError(
            f"The layout is unclear: the folders ({_some(tops)}) look like patients, and there "
            "are no masks or labels. Add a table with 'patient' and 'label' columns or, if they "
            f"are classes, add {_FORCE}."
        )
    return bool(tops) or (bool(tree.scans) and _wrapper_class(tree) is not None)


def collect(tree: Tree) -> Collected:
    collected = Collected()
    for mask in filter(is_mask_name, tree.scans):
        cause, fix = "this looks like a mask, but most scans have none", "Remove or rename it."
        collected.complain(tree.name_of(mask), "ambiguous", cause, fix, mask)
    entries = gather(tree, (file for file in tree.scans if not is_mask_name(file)), collected)
    places = places_of({entry.folders for entry in entries}, top_is_class=True)
    only_class = None if any(place.label for place in places.values()) else _wrapper_class(tree)
    for entry in entries:
        place = places[entry.folders]
        if label := place.label or only_class:
            patient = entry.patient or place.patient
            collected.cases.append(Case(entry.name, entry.source, None, label, patient, place.part))
        else:
            cause, fix = "it is in no class's folder", "Move it into one, or remove it."
            collected.complain(entry.name, "missing_label", cause, fix, *entry.files)
    return collected


def _wrapper_class(tree: Tree) -> str | None:
    """A lone class folder cannot be told from a wrapping one until its scans have no other."""
    telling = telling_folders([tree.wrappers])[tree.wrappers]
    return telling[-1] if telling else None


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
