"""A table with a row for each scan: image, mask, label, patient and split."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from tumorboard.datasets.case import Case
from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.locate import FileFinder, looks_like_mask
from tumorboard.datasets.layouts.rows import chosen_tables, place_of, read_tables, sound_rows
from tumorboard.datasets.mask_scheme import check_scheme_name
from tumorboard.datasets.names import as_posix
from tumorboard.datasets.problems import DataProblem
from tumorboard.datasets.table import Row, Table
from tumorboard.datasets.tree import Tree
from tumorboard.errors import ScanError, TumorboardError
from tumorboard.scans import (
    SCAN_SUFFIXES,
    SEQUENCES,
    Part,
    ScanSource,
    group_dicom_series,
    is_dicom,
    sequence_name,
    source_of,
    suffix_of,
)

NEEDS = "'image', and 'label' or 'mask'"


def is_header(columns: Collection[str]) -> bool:
    has_scan = "image" in columns or any(map(sequence_name, columns))
    return has_scan and ("label" in columns or "mask" in columns)


def recognise(tree: Tree) -> bool:
    return bool(read_tables(tree, is_header, NEEDS)[0])


def collect(tree: Tree) -> Collected:
    return collect_from(tree, chosen_tables(tree, is_header, NEEDS))


def collect_from(tree: Tree, tables: list[Table]) -> Collected:
    collected = Collected()
    reader = _RowReader(tree, collected)
    for table, row, part in sound_rows(tree, tables, collected):
        if case := reader.case_of(table, row):
            collected.cases.append(replace(case, part=part, columns=row.by_heading))
    has_masks = any(case.mask for case in collected.cases)
    if tree.table is None and not has_masks and any(looks_like_mask(tree, f) for f in tree.scans):
        collected.notes.append(
            "The folder holds masks, but no 'mask' column of the table names them."
        )
    return collected


class _RowReader:
    def __init__(self, tree: Tree, collected: Collected) -> None:
        self._tree, self._collected, self._finder = tree, collected, FileFinder(tree)

    def case_of(self, table: Table, row: Row) -> Case | None:
        label, mask_cell = row["label"], row["mask"]
        if "mask" not in table.columns and suffix_of(label) in SCAN_SUFFIXES:
            label, mask_cell = "", label  # MONAI's habit: "label" is the mask.
        source = self._source(table, row)
        mask = self._file(table, row, mask_cell, is_mask=True) if mask_cell else None
        if source is None or (mask_cell and mask is None):
            return None
        if not label and mask is None and is_header(table.columns):
            self._collected.complain(
                source.name,
                "missing_mask" if "mask" in table.columns else "missing_label",
                f"{place_of(self._tree, table, row)} gives it neither a label nor a mask",
                "Fill in the row, or remove it.",
                *source.parts[0].files,
            )
            return None
        patient = row["patient"] or _patient_in_header(source.parts[0].files[0])
        scheme = row["labelscheme"].lower() or None
        try:
            check_scheme_name(scheme)
        except TumorboardError as error:
            raise TumorboardError(f"{place_of(self._tree, table, row)}: {error}") from error
        return Case(source.name, source, mask, label or None, patient, label_scheme=scheme)

    def _source(self, table: Table, row: Row) -> ScanSource | None:
        if "image" in table.columns:
            cells = {"": row["image"]}
        else:
            named = {sequence_name(column): row[column] for column in table.columns}
            cells = {sequence: named[sequence] for sequence in SEQUENCES if sequence in named}
        cells = {channel: cell for channel, cell in cells.items() if cell}
        if not cells:
            place = place_of(self._tree, table, row)
            self._collected.complain(
                place, "bad_row", "it names no scan", "Fill it in or remove it."
            )

        sources = {}
        for channel, cell in cells.items():
            if path := self._file(table, row, cell, is_mask=False):
                name = self._tree.name_of(path)
                try:
                    sources[channel] = source_of(path, name)
                except ScanError as error:
                    self._collected.problems.append(
                        DataProblem.from_error(name, "unreadable", error)
                    )
        if not sources or len(sources) < len(cells):
            return None
        if "" in sources:
            return sources[""]
        parts = tuple(Part(source.parts[0].files, channel) for channel, source in sources.items())
        return ScanSource(next(iter(sources.values())).name, parts)

    def _file(self, table: Table, row: Row, cell: str, is_mask: bool) -> Path | None:
        matches = self._finder.find(cell, table.path, is_mask)
        if len(matches) == 1:
            return matches[0]
        place = place_of(self._tree, table, row)
        fix = "Give its path from the table's folder."
        if matches:
            cause = f"{place} could mean {' or '.join(map(self._tree.name_of, matches[:3]))}"
            self._collected.complain(as_posix(cell), "ambiguous", cause, fix)
        else:
            cause = f"there is no such file ({place})"
            self._collected.complain(as_posix(cell), "missing_file", cause, fix)
        return None


def _patient_in_header(file: Path) -> str | None:
    series = group_dicom_series([file]).series if is_dicom(file) else []
    return (series[0].patient_id or None) if series else None
