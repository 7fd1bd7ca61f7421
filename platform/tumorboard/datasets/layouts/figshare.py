"""Figshare's MATLAB files, each of which holds its own label, mask and patient."""

from tumorboard.datasets.case import Case
from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.entries import single_file
from tumorboard.datasets.layouts.folders import part_in
from tumorboard.datasets.problems import DataProblem
from tumorboard.datasets.tree import Tree
from tumorboard.errors import ScanError
from tumorboard.scans import read_annotations, suffix_of


def recognise(tree: Tree) -> bool:
    return 2 * sum(suffix_of(file) == ".mat" for file in tree.scans) > len(tree.scans)


def collect(tree: Tree) -> Collected:
    collected = Collected()
    for file in tree.scans:
        if suffix_of(file) != ".mat":
            continue
        entry = single_file(tree, file)
        collected.accounted.add(file)
        try:
            about = read_annotations(file, entry.name)
        except ScanError as error:
            collected.problems.append(DataProblem.from_error(entry.name, "unreadable", error))
            continue
        if about.label is None and not about.has_mask:
            cause = "it holds neither cjdata.label nor cjdata.tumorMask"
            fix = "Add them, or give labels in a table."
            collected.complain(entry.name, "missing_label", cause, fix)
            continue
        mask, part = file if about.has_mask else None, part_in(entry.folders)
        collected.cases.append(
            Case(entry.name, entry.source, mask, about.label, about.patient, part)
        )
    return collected
