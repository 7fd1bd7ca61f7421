"""The ways in which a data set may be laid out.

A layout is a module with `recognise(tree) -> bool` and `collect(tree) -> Collected`.
"""

from typing import Protocol

from tumorboard.datasets.layouts import (
    bids,
    brats,
    class_folders,
    decathlon,
    dicom_masks,
    figshare,
    label_table,
    lits,
    mask_files,
    mask_folders,
    outlines,
    table,
    task_folders,
)
from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.folder_names import UNLABELLED_FOLDER, some_of
from tumorboard.datasets.layouts.rows import read_tables
from tumorboard.datasets.table import HeaderError
from tumorboard.datasets.tree import Tree
from tumorboard.errors import TumorboardError, did_you_mean


class Layout(Protocol):
    def recognise(self, tree: Tree) -> bool: ...

    def collect(self, tree: Tree) -> Collected: ...


LAYOUTS: dict[str, Layout] = {
    "table": table,
    "bids": bids,
    "decathlon": decathlon,
    "figshare": figshare,
    "lits": lits,
    "brats": brats,
    "task-folders": task_folders,
    "mask-folders": mask_folders,
    "mask-files": mask_files,
    "label-table": label_table,
    "outlines": outlines,
    "dicom-masks": dicom_masks,
    "class-folders": class_folders,
}
"""The most particular first: the first that recognises a tree reads it."""

_FROM_TABLE = ("table", "label-table")
_CHOICES_SHOWN = 10
_WITH_OUTLINES = ("task-folders", "outlines")


def collect_cases(tree: Tree, layout: str | None) -> tuple[str, Collected]:
    if layout is not None and layout not in LAYOUTS:
        raise TumorboardError(f"There is no layout '{layout}'. {did_you_mean(layout, LAYOUTS)}")
    labelled, skipped = (tree, []) if tree.table else _without_unlabelled(tree)
    name = layout or _recognised(tree, labelled, skipped)
    if name in _FROM_TABLE:
        collected = LAYOUTS[name].collect(tree)
    else:
        collected = LAYOUTS[name].collect(labelled)
        # A table may hold the patient ids, so it is never passed over silently.
        unused = [f"A table was not used. {reason}" for reason in _table_faults(tree)[:3]]
        collected.notes += skipped + unused
    if tree.table is None and (name in _WITH_OUTLINES or not any(c.mask for c in collected.cases)):
        collected.notes += _outline_notes(labelled, name)
    collected.notes += collected.choices[:_CHOICES_SHOWN]
    if (more := len(collected.choices) - _CHOICES_SHOWN) > 0:
        collected.notes.append(f"In {more} more studies, the best of several series was taken.")
    return name, collected


def _without_unlabelled(tree: Tree) -> tuple[Tree, list[str]]:
    """Leaves out folders such as pred/, unless they hold every scan, and gives a note on them."""
    kept, folders = [], set()
    for file in tree.scans:
        if named := [n for n in tree.folders_of(file) if UNLABELLED_FOLDER.fullmatch(n)]:
            folders.add(f"{named[0]}/")
        else:
            kept.append(file)
    if not kept or not folders:
        return tree, []
    return tree.with_scans(kept), [
        f"{len(tree.scans) - len(kept)} file(s) in {some_of(folders)} were skipped: such a folder "
        "holds scans without labels. If it is a class, rename it."
    ]


def _outline_notes(tree: Tree, layout: str) -> list[str]:
    notes = [f"A file was not read for outlines. {fault}" for fault in tree.outlines.faults[:3]]
    if tree.outlines.pictures and layout not in _WITH_OUTLINES:
        files = {tree.name_of(picture.listed_in) for picture in tree.outlines.pictures}
        notes.append(
            f"The outlines in {some_of(files)} were not used. To use them, add "
            "--set reading.layout=outlines."
        )
    return notes


def _recognised(tree: Tree, labelled: Tree, skipped: list[str]) -> str:
    def unclear(*sentences: str) -> TumorboardError:
        faults = [] if tree.table else labelled.outlines.faults[:3]
        return TumorboardError(" ".join([*sentences, *skipped, *_table_faults(tree)[:3], *faults]))

    for name in _FROM_TABLE if tree.table else LAYOUTS:
        try:
            if LAYOUTS[name].recognise(tree if name in _FROM_TABLE else labelled):
                return name
        except TumorboardError as error:
            raise unclear(str(error)) from error
    if tree.table:
        raise TumorboardError(_table_faults(tree)[0])
    found = f"The layout is unclear: found {tree.describe()}."
    if not tree.scans:
        advice = "None is a picture, NIfTI, NRRD, MHA, MATLAB or DICOM file. Unpack any archives."
    else:
        advice = (
            "Put the scans in a folder for each class, or put masks beside them as NAME_mask or "
            f"in masks/, or add a table with the columns {table.NEEDS}."
        )
    raise unclear(found, advice)


def _table_faults(tree: Tree) -> list[str]:
    _, errors = read_tables(tree, table.is_header, table.NEEDS)
    return [str(error) for error in sorted(errors, key=lambda e: isinstance(e, HeaderError))]
