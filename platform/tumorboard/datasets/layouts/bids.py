"""BIDS: a case for each subject and session, with its mask under derivatives/."""

import re
from collections import defaultdict
from pathlib import Path

from tumorboard.datasets.case import Case
from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.declared_labels import scheme_of_regions
from tumorboard.datasets.layouts.entries import study_entry
from tumorboard.datasets.layouts.folders import part_in
from tumorboard.datasets.layouts.pairing import complain_of_lone_mask, only_mask
from tumorboard.datasets.table import read_table
from tumorboard.datasets.tree import Tree
from tumorboard.errors import TumorboardError
from tumorboard.scans import is_mask_name, sequence_name, stem_of
from tumorboard.scans.bids import BidsName, bids_by_products
from tumorboard.scans.series import DicomSeries
from tumorboard.scans.sidecars import converted_series, sidecar_fields

_ENTITY = re.compile(r"(?:^|_)([a-z]+)-([a-zA-Z0-9+]+)")
_ANATOMY = re.compile(
    r"_(desc|label|seg)-(brain|head|skull|gm|wm|csf|aseg|aparc\w*|ribbon|tissue)_|_mod-|"
    r"(^|/)([fs]mriprep|qsiprep|mriqc|f(ree|ast)surfer)[^/]*/",
    re.IGNORECASE,
)
_OWN_SPACES = ("orig", "native", "individual", "anat", "scanner")


def recognise(tree: Tree) -> bool:
    masks = _masks(tree)
    is_declared = (tree.root / "dataset_description.json").is_file()
    return any(is_declared or "derivatives" in tree.folders_of(mask) for mask in masks)


def collect(tree: Tree) -> Collected:
    collected, masks = Collected(), _masks(tree)
    others = bids_by_products(tree.scans, tree.root) | set(masks)
    images = [f for f in tree.scans if f not in others and BidsName.of(f) and not is_mask_name(f)]
    masks_of = defaultdict(list)
    for mask in masks:
        masks_of[_study_of(mask)].append(mask)
    unclaimed = set(masks)
    for (_, name), study in converted_series(images).items():
        own = masks_of[_study_of(study[0].files[0])]
        drawn_on = {file for mask in own for file in _drawn_on(mask, study)}
        if entry := study_entry(tree, study, collected, name, drawn_on):
            unclaimed -= set(own)
            if chosen := only_mask(tree, entry, own, collected):
                part = part_in(entry.folders)
                collected.cases.append(
                    Case(entry.name, entry.source, chosen, None, entry.patient, part)
                )
    for mask in sorted(unclaimed):
        complain_of_lone_mask(tree, mask, collected)
    _read_label_names(tree, collected)
    return collected


def _masks(tree: Tree) -> list[Path]:
    """Without those of the brain and its tissues, which preprocessing leaves there too."""
    return [
        file
        for file in tree.scans
        if file.name.startswith("sub-")
        and (is_mask_name(file) or stem_of(file).endswith("_roi"))
        and not _ANATOMY.search(tree.name_of(file))
    ]


def _study_of(file: Path) -> tuple[str | None, ...]:
    entities = dict(_ENTITY.findall(stem_of(file)))
    space = entities.get("space")
    is_own = not space or space.lower() in _OWN_SPACES or sequence_name(space)
    return entities.get("sub"), entities.get("ses"), None if is_own else space


def _drawn_on(mask: Path, study: list[DicomSeries]) -> list[str]:
    """The names of the files that its sidecar lists, or else that share its run or acquisition."""
    fields, names = sidecar_fields(mask), [series.files[0].name for series in study]
    sources = str([fields.get(key) for key in ("Sources", "RawSources", "SpatialReference")])
    shared = {pair for pair in _ENTITY.findall(mask.name) if pair[0] in ("run", "acq", "ce", "rec")}
    return [name for name in names if name in sources] or [
        name for name in names if shared and shared <= set(_ENTITY.findall(name))
    ]


def _read_label_names(tree: Tree, collected: Collected) -> None:
    """From the `dseg.tsv` at the top of the masks' own folder of derivatives."""
    above = {folder for case in collected.cases if case.mask for folder in case.mask.parents}
    tables = [f for f in tree.listing.files if f.name == "dseg.tsv" and f.parent in above]
    declared = [_label_values(table) for table in tables]
    for table, values in zip(tables, declared, strict=True):
        if values != declared[0]:
            raise TumorboardError(
                f"{tree.name_of(table)}: its labels are not those of {tree.name_of(tables[0])}. "
                "Keep one set of masks."
            )
        try:
            collected.scheme = scheme_of_regions(values, table.name)
        except ValueError as error:
            raise TumorboardError(f"{tree.name_of(table)}: {error}. Correct it.") from error
    collected.accounted.update(tables)


def _label_values(table: Path) -> dict[str, list[str]]:
    headings, values = {"label": "name", "case": "index"}, defaultdict(list)
    for row in read_table(
        table, lambda found: headings.keys() <= {*found}, "'index' and 'name'", headings
    ).rows:
        values[row["label"] or f"label_{row['case']}"].append(row["case"])
    return values
