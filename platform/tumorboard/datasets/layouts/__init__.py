"""The ways in which a data set may be laid out.

A layout is a module with `recognise(tree) -> bool` and `collect(tree) -> Collected`.
"""

from typing import Protocol

from tumorboard.datasets.layouts import (
    brats,
    class_folders,
    decathlon,
    figshare,
    label_table,
    lits,
    mask_files,
    mask_folders,
    table,
)
from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.rows import read_tables
from tumorboard.datasets.table import HeaderError
from tumorboard.datasets.tree import Tree
from tumorboard.errors import TumorboardError, did_you_mean


class Layout(Protocol):
    def recognise(self, tree: Tree) -> bool: ...

    def collect(self, tree: Tree) -> Collected: ...


LAYOUTS: dict[str, Layout] = {
    "table": table,
    "decathlon": decathlon,
    "figshare": figshare,
    "lits": lits,
    "brats": brats,
    "mask-folders": mask_folders,
    "mask-files": mask_files,
    "label-table": label_table,
    "class-folders": class_folders,
}
"""The most particular first: the first that recognises a tree reads it."""

_FROM_TABLE = ("table", "label-table")


def collect_cases(tree: Tree, layout: str | None) -> tuple[str, Collected]:
    if layout is not None and layout not in LAYOUTS:
        raise TumorboardError(f"There is no layout '{layout}'. {did_you_mean(layout, LAYOUTS)}")
    name = layout or _recognised(tree)
    collected = LAYOUTS[name].collect(tree)
    # A table may hold the patient ids, so it is never passed over silently.
    if name not in _FROM_TABLE:
        collected.notes += [f"A table was not used. {reason}" for reason in _table_faults(tree)[:3]]
    return name, collected


def _recognised(tree: Tree) -> str:
    for name in _FROM_TABLE if tree.table else LAYOUTS:
        try:
            if LAYOUTS[name].recognise(tree):
                return name
        except TumorboardError as error:
            raise TumorboardError(" ".join([str(error), *_table_faults(tree)[:3]])) from error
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
    raise TumorboardError(" ".join([found, advice, *_table_faults(tree)[:3]]))


def _table_faults(tree: Tree) -> list[str]:
    _, errors = read_tables(tree, table.is_header, table.NEEDS)
    return [str(error) for error in sorted(errors, key=lambda e: isinstance(e, HeaderError))]
