"""What the two layouts that are driven by a table have in common."""

from collections.abc import Callable, Collection

from tumorboard.datasets.case import SplitPart
from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.names import part_named
from tumorboard.datasets.table import Row, Table, read_table
from tumorboard.datasets.tree import Tree
from tumorboard.errors import TumorboardError


def read_tables(
    tree: Tree, is_header: Callable[[Collection[str]], bool], needs: str
) -> tuple[list[Table], list[TumorboardError]]:
    """The tree's tables that have the header, and why each of the others cannot be used."""
    tables, errors = [], []
    for path in tree.tables:
        try:
            tables.append(read_table(path, is_header, needs))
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
            else:
                rows.append((table, row, part))
    return rows


def place_of(tree: Tree, table: Table, row: Row) -> str:
    return f"{tree.name_of(table.path)}, line {row.line}"


def _part_of_table(table: Table) -> SplitPart | None:
    words = (table.path.stem, *table.path.stem.split("_"), table.path.parent.name)
    return next(filter(None, map(part_named, words)), None)
