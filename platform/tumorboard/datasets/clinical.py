"""A clinical table: a row for each patient, joined to scans that are in any layout."""

import copy
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from tumorboard.datasets.case import Case
from tumorboard.datasets.layouts import collect_cases, table
from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.entries import gather
from tumorboard.datasets.layouts.folders import part_in
from tumorboard.datasets.layouts.locate import looks_like_mask
from tumorboard.datasets.layouts.rows import place_of, read_tables, sound_rows
from tumorboard.datasets.names import class_key
from tumorboard.datasets.options import DataOptions
from tumorboard.datasets.table import Row, Table, read_table
from tumorboard.datasets.tree import Tree
from tumorboard.errors import TumorboardError
from tumorboard.scans import is_mask_name, stem_of

_UNKNOWN = re.compile(r"(?i)|#?n/?a|nan|null|unknown|[-.?]+|\[.*\]|#\w+(/0)?[!?]")
"""What people, R, TCGA and spreadsheets write for a value that nobody knows."""
_ID_HEADING = re.compile(r"(\d|subject|patient)(id|no|number|code|barcode)$")
"""Such as BraTS21ID and bcr_patient_barcode, without their punctuation."""
_NAME_IT = "If the ids are in another column, name it with --set reading.patient_column=NAME."
_SEPARATOR = re.compile(r"[\s_-]+")


def clinical_table(tree: Tree, options: DataOptions) -> Table | None:
    """The table that the options name, or the one in the data that has the named columns."""
    given = {"label": options.label_column, "patient": options.patient_column}
    headings = {column: heading for column, heading in given.items() if heading}
    if not (headings or options.clinical_file):
        return None
    needs = " and ".join(map(repr, headings.values())) or "'patient'"

    def is_header(columns: Collection[str]) -> bool:
        return all(one in columns for one in headings) if headings else bool(_id_column(columns))

    if options.clinical_file:
        return read_table(options.clinical_file.absolute(), is_header, needs, headings)
    tables, errors = read_tables(tree, is_header, needs, headings)
    if len(tables) == 1:
        return tables[0]
    if tables:
        names = ", ".join(tree.name_of(one.path) for one in tables[:5])
        cause = f"{len(tables)} tables have {needs} ({names})."
    else:
        cause = " ".join(map(str, errors[:3])) or f"The data has no table with {needs}."
    raise TumorboardError(f"{cause} Name the table with --clinical FILE.")


def collect_beside(tree: Tree, clinical: Table, options: DataOptions) -> tuple[str, Collected]:
    """The layout and its cases, as they are without the clinical table."""
    if _lists_scans(clinical):
        rows = [
            replace(row, cells=row.cells | {"label": ""}) if _is_unknown(row["label"]) else row
            for row in clinical.rows
        ]
        return "table", table.collect_from(tree, [replace(clinical, rows=rows)])
    rest = copy.copy(tree)
    rest.tables = [path for path in tree.tables if not path.samefile(clinical.path)]
    rest.table = tree.table if rest.tables else None
    labels = options.label_column is not None
    if labels and rest.tables:
        # A list of scans needs no label or mask of its own, as it otherwise would.
        lists, _ = read_tables(rest, lambda columns: "image" in columns, "'image'")
        if len(lists) == 1 and not table.is_header(lists[0].columns):
            return "table", table.collect_from(rest, lists)
    try:
        layout, collected = collect_cases(rest, options.layout)
        if not labels or layout not in ("class-folders", "label-table"):
            collected.accounted.add(clinical.path)
            return layout, collected
    except TumorboardError:
        if not labels or options.layout or any(looks_like_mask(rest, f) for f in rest.scans):
            raise
    collected = Collected(accounted={clinical.path})
    for entry in gather(rest, (file for file in rest.scans if not is_mask_name(file)), collected):
        case = Case(entry.name, entry.source, patient=entry.patient, part=part_in(entry.folders))
        collected.cases.append(case)
    return "label-table", collected


def join(tree: Tree, clinical: Table, collected: Collected, options: DataOptions) -> None:
    """Gives each case its patient's row, and the label in it if its column was named."""
    if _lists_scans(clinical):
        return
    rows = _rows_by_id(tree, clinical, collected)
    ids, cases = _ids_of(collected.cases, rows), []
    if not any(ids) and collected.cases:
        first = collected.cases[0]
        shown = ", ".join(repr(own[0]["patient"]) for own in [*rows.values()][:3]) or "missing"
        raise TumorboardError(
            f"{clinical.path.name}: no scan belongs to any of its rows. Its ids are {shown}, and "
            f"a scan's is '{first.patient or first.name}'. {_NAME_IT}"
        )
    for case, found in zip(collected.cases, ids, strict=True):
        own = rows[found] if found else []
        if own:
            case = replace(case, patient=own[0]["patient"], columns=_agreed(case, own))
        if options.label_column:
            labels = {class_key(r["label"]): r["label"] for r in own if not _is_unknown(r["label"])}
            if len(labels) > 1:
                lines = ", ".join(str(row.line) for row in own[:10])
                cause = f"lines {lines} of {clinical.path.name} disagree about '{case.patient}'"
                fix = "Keep one of them."
                collected.complain(case.name, "ambiguous", cause, fix, *case.source.files)
                continue
            case = replace(case, label=next(iter(labels.values()), None), patient_label=True)
            if not (case.label or case.mask):
                cause = f"{clinical.path.name} gives its patient no {options.label_column}"
                fix = "Fill in the row, with the id as the files have it, leading zeros too."
                collected.complain(case.name, "missing_label", cause, fix, *case.source.files)
                continue
        cases.append(case)
    if options.label_column and not any(case.label for case in cases):
        raise TumorboardError(
            f"{clinical.path.name}: no scan's patient has one value of {options.label_column}."
        )
    collected.notes += _notes(clinical, collected.cases, ids, rows)
    collected.cases = cases
    if all(case.patient for case in cases):
        collected.notes = [one for one in collected.notes if "reading.patient_pattern" not in one]


def _id_column(columns: Collection[str]) -> str | None:
    """Never just the first: its row numbers could match the numbers of scans."""
    likely = [one for one in columns if _ID_HEADING.search(one)]
    usual = (one for one in ("patient", "case") if one in columns)
    return next(usual, likely[0] if len(likely) == 1 else None)


def _lists_scans(clinical: Table) -> bool:
    """Then its rows are scans, not patients. A column such as `T1` may hold a measurement."""
    return "image" in clinical.columns and table.is_header(clinical.columns)


def _is_unknown(cell: str) -> bool:
    return bool(_UNKNOWN.fullmatch(cell))


def _rows_by_id(tree: Tree, clinical: Table, collected: Collected) -> dict[str, list[Row]]:
    column = _id_column(clinical.columns)
    if column is None:
        raise TumorboardError(
            f"{clinical.path.name}: it has no column headed 'patient'. {_NAME_IT}"
        )
    with_ids = [
        replace(row, cells={"patient": row[column], "label": row["label"]}) for row in clinical.rows
    ]
    rows = defaultdict(list)
    for _, row, _ in sound_rows(tree, [replace(clinical, rows=with_ids)], collected):
        if row["patient"]:
            rows[_comparable(row["patient"])].append(row)
        elif not _is_unknown(row["label"]):
            place = place_of(tree, clinical, row)
            collected.complain(place, "bad_row", "it has no patient id", "Fill it in.")
    return dict(rows)


def _comparable(name: str) -> str:
    return _SEPARATOR.sub("_", name.casefold())


def _id_in(name: str, known: Collection[str]) -> str | None:
    """The longest id that the name is, or starts with before a separator: `P1` is not in `P12`."""
    words = _comparable(name).split("_")
    starts = ("_".join(words[:count]) for count in range(len(words), 0, -1))
    return next((start for start in starts if start in known), None)


def _ids_of(cases: Sequence[Case], known: Collection[str]) -> list[str | None]:
    """From the patient ids, else from one level of the paths, the outermost that has any.

    One level serves all cases, so that a patient with no row cannot take one by a slice's number.
    """
    paths = [case.name.split("/") for case in cases]
    names = [
        [case.patient or "", *folders, stem_of(file)]
        for case, (*folders, file) in zip(cases, paths, strict=True)
    ]
    for level in range(max(map(len, names), default=0)):
        ids = [_id_in(own[level], known) if level < len(own) else None for own in names]
        if any(ids):
            return ids
    return [None] * len(cases)


def _agreed(case: Case, rows: Sequence[Row]) -> dict[str, str]:
    """Where a patient has several rows, only the cells that are the same in all."""
    first, *others = (row.by_heading for row in rows)
    same = {key: cell for key, cell in first.items() if all(o.get(key) == cell for o in others)}
    return same | dict(case.columns)


def _notes(
    clinical: Table,
    cases: Sequence[Case],
    ids: Sequence[str | None],
    rows: Mapping[str, Sequence[Row]],
) -> Iterator[str]:
    used = set(filter(None, ids))
    yield f"{clinical.path.name} was joined to the scans of {len(used)} patient(s)."
    if alone := [case.name for case, found in zip(cases, ids, strict=True) if not found]:
        yield f"{len(alone)} case(s) have no row in it, such as '{alone[0]}'."
    if unused := [own[0]["patient"] for key, own in rows.items() if key not in used]:
        yield f"{len(unused)} patient(s) in it have no scan, such as '{unused[0]}'."
