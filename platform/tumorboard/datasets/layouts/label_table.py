"""A DICOM tree, or any other folder of scans, with a table that labels patients or studies."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace

from tumorboard.datasets.case import Case
from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.entries import Entry, gather
from tumorboard.datasets.layouts.folders import part_in
from tumorboard.datasets.layouts.rows import chosen_tables, place_of, read_tables, sound_rows
from tumorboard.datasets.names import class_key, composed
from tumorboard.datasets.tree import Tree
from tumorboard.scans import is_mask_name

_NEEDS = "'label', and 'patient', 'study', 'series' or 'case'"
_KEYS = ("series", "study", "case", "patient")


def recognise(tree: Tree) -> bool:
    return bool(read_tables(tree, _is_header, _NEEDS)[0])


def collect(tree: Tree) -> Collected:
    collected = Collected()
    rows = sound_rows(tree, chosen_tables(tree, _is_header, _NEEDS), collected)
    keys = [composed(next(filter(None, (row[key] for key in _KEYS)), "")) for _, row, _ in rows]
    rows_of = defaultdict(list)
    for key, (_, row, part) in zip(keys, rows, strict=True):
        if key and row["label"]:
            rows_of[key].append((row, part))

    scans_of: Counter[str] = Counter()
    for entry in gather(tree, (f for f in tree.scans if not is_mask_name(f)), collected):
        names = _names_of(entry)
        key = next((name for name in names if name in rows_of), "")
        scans_of[key] += 1
        if not key:
            tried = [entry.patient] if entry.patient else [*entry.folders, entry.stem]
            cause = f"no row gives a label for {' or '.join(map(repr, tried))}"
            fix = "Add a row for it, with the id typed exactly so, leading zeros too."
            collected.complain(entry.name, "missing_label", cause, fix, *entry.files)
        elif len({(class_key(row["label"]), part) for row, part in rows_of[key]}) > 1:
            lines = ", ".join(str(row.line) for row, _ in rows_of[key])
            cause, fix = f"lines {lines} of the table disagree about '{key}'", "Keep one of them."
            collected.complain(entry.name, "ambiguous", cause, fix, *entry.files)
        else:
            row, part = rows_of[key][0]
            patient = row["patient"] or entry.patient or row["case"] or None
            part = part or part_in(entry.folders)
            case = Case(entry.name, entry.source, None, row["label"], patient, part)
            of_patient = not any(row[column] for column in _KEYS[:-1])
            collected.cases.append(replace(case, patient_label=of_patient, columns=row.by_heading))

    for key, (table, row, _) in zip(keys, rows, strict=True):
        if key in rows_of and key not in scans_of:
            cause, fix = f"no scan belongs to '{key}'", "Add the scan, or remove the row."
            collected.complain(place_of(tree, table, row), "missing_image", cause, fix)
    if several := [key for key, count in scans_of.items() if key and count > 1]:
        collected.notes.append(
            f"{len(several)} row(s) label several scans or series, such as '{several[0]}'; each is "
            "a case of its own. To choose among them, list their paths in an 'image' column."
        )
    return collected


def _is_header(columns: Collection[str]) -> bool:
    return "label" in columns and any(key in columns for key in _KEYS)


def _names_of(entry: Entry) -> list[str]:
    """All that a row might call this scan, the most particular first."""
    series = entry.series
    in_header = [series.series_uid, series.study_uid, series.patient_id] if series else []
    # Slices are often numbered 1, 2, 3 in each patient's folder, so folders outrank file names.
    return [*in_header, entry.name, *entry.folders, entry.stem]
