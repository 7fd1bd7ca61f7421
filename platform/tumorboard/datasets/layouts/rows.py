"""What the two layouts that are driven by a table have in common."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from tumorboard.datasets.case import SplitPart
from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.names import part_named
from tumorboard.datasets.table import Row, Table, is_workbook, read_table
from tumorboard.datasets.tree import Tree
from tumorboard.errors import TumorboardError

_FORMATTED_NUMBER = re.compile(r"(\d+|[1-9]\d{0,2}(?:[ ,.']\d{3})+)(?:[.,]0{1,2})?")
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?e\+\d+", re.IGNORECASE)


def read_tables(
    tree: Tree,
    is_header: Callable[[Collection[str]], bool],
    needs: str,
    headings: Mapping[str, str] | None = None,
) -> tuple[list[Table], list[TumorboardError]]:
    """The tree's tables that have the header, and why each of the others cannot be used."""
    tables: list[Table] = []
    errors = []
    for path in sorted(tree.tables, key=is_workbook):
        if is_workbook(path) and tables and not is_workbook(tables[0].path):
            break  # The CSV was most likely saved from it.
        try:
            tables.append(read_table(path, is_header, needs, headings))
        except TumorboardError as error:
            errors.append(error)
    return tables, errors


def chosen_tables(
    tree: Tree, is_header: Callable[[Collection[str]], bool], needs: str
) -> list[Table]:
    """One table, or one for each part of a split, named like train.csv and test.csv."""
    tables, errors = read_tables(tree, is_header, needs)
    if not tables:
        raise errors[0] if errors else TumorboardError(f"There is no table. Add one with {needs}.")
    if len(tables) > 1 and not all(map(_part_of_table, tables)):
        names = ", ".join(tree.name_of(table.path) for table in tables[:5])
        raise TumorboardError(
            f"The layout is unclear: {len(tables)} tables list cases ({names}). "
            "Give the one that you mean as the data."
        )
    return tables


def sound_rows(
    tree: Tree, tables: list[Table], collected: Collected
) -> list[tuple[Table, Row, SplitPart | None]]:
    """Each row that is well formed, with its part of the split."""
    rows = []
    patients = _patient_spellings(tables, collected)
    for table in tables:
        collected.accounted.add(table.path)
        default_part = _part_of_table(table) if len(tables) > 1 else None
        for row in table.rows:
            part = part_named(row["split"]) if row["split"] else default_part
            if row.surplus:
                cause = "it has more cells than the header"
                fix = "Put quotation marks round values that hold the separator."
                collected.complain(place_of(tree, table, row), "bad_row", cause, fix)
            elif row["split"] and part is None:
                cause, fix = f"its split is '{row['split']}'", "Use train, validation or test."
                collected.complain(place_of(tree, table, row), "bad_row", cause, fix)
            elif _ROUNDED_NUMBER.fullmatch(row["patient"]):
                cause = f"a spreadsheet has turned its patient id into '{row['patient']}'"
                fix = "Format that column as text, and enter the ids again."
                collected.complain(place_of(tree, table, row), "bad_row", cause, fix)
            else:
                cells = row.cells | {"patient": patients[row["patient"]]}
                rows.append((table, replace(row, cells=cells), part))
    return rows


def _patient_spellings(tables: list[Table], collected: Collected) -> dict[str, str]:
    """Maps each id to its shortest spelling, so that 1200, 1200.0 and 1,200 are one patient."""
    shortest: dict[str, str] = {}
    spellings = {}
    ids = {row["patient"] for table in tables for row in table.rows}
    # Only a spreadsheet's number format puts a no-break space between digits.
    ids |= {re.sub(r"(?<=\d)[\xa0\u202f](?=\d{3})", "", typed) for typed in ids}
    for typed in sorted(ids, key=lambda typed: (len(typed), typed)):
        plain = unicodedata.normalize("NFKC", typed)
        if number := _FORMATTED_NUMBER.fullmatch(plain):
            plain = re.sub(r"\D", "", number[1])
        spellings[typed] = shortest.setdefault(plain, typed)
    if joined := [typed for typed, chosen in spellings.items() if typed != chosen]:
        collected.notes.append(
            f"{len(joined)} patient id(s) are taken as another spelling of an id, such as "
            f"'{joined[0]}' for '{spellings[joined[0]]}'."
        )
    return spellings


def place_of(tree: Tree, table: Table, row: Row) -> str:
    return f"{tree.name_of(table.path)}, line {row.line}"


def _part_of_table(table: Table) -> SplitPart | None:
    words = (table.path.stem, *table.path.stem.split("_"), table.path.parent.name)
    return next(filter(None, map(part_named, words)), None)
