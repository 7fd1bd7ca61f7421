"""Reads a supplied split: a table of cases or patients, with the part of each."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from tumorboard.datasets.case import Case, SplitPart
from tumorboard.datasets.names import PARTS, as_posix, part_named
from tumorboard.datasets.table import Row, read_table
from tumorboard.errors import TumorboardError

LEAKED = "leaked"
"""How a saved split marks a supplied test case that is not scored."""


def read_split_file(path: Path, cases: Sequence[Case]) -> tuple[dict[str, SplitPart], list[str]]:
    """The part of each case by name, and notes on whatever did not match."""
    table = read_table(path, _is_header, "'split', and 'case' or 'patient'")
    names = {case.name.rstrip(): case.name for case in cases}  # Cells are read stripped.
    names_of_patient: dict[str, list[str]] = defaultdict(list)
    for case in cases:
        if case.patient is not None:
            names_of_patient[case.patient].append(case.name)

    listed: dict[str, set[SplitPart]] = defaultdict(set)
    unknown = []
    for row in table.rows:
        part = _part_of(row, path)
        name = row["image"] or row["case"]
        if not name:
            matches = names_of_patient.get(row["patient"], [])
        elif known := names.get(name) or names.get(as_posix(name)):
            matches = [known]
        else:
            matches = names_of_patient.get(name, [])
        if not matches:
            unknown.append(name or row["patient"])
        for match in matches:
            listed[match].add(part)
    if not listed:
        raise TumorboardError(
            f"{path.name}: none of its rows names a case or a patient of this data. "
            f"Cases have names like '{cases[0].name}'."
        )

    notes = []
    if unknown:
        notes.append(
            f"{len(unknown)} row(s) of {path.name} name no usable case, such as '{unknown[0]}'."
        )
    if twice := [name for name, parts in listed.items() if len(parts) > 1]:
        notes.append(
            f"{path.name} puts {len(twice)} case(s) in two parts, such as '{twice[0]}'. "
            "Each stays in the earlier of train, validation and test."
        )
    part_of = {name: min(parts, key=PARTS.index) for name, parts in listed.items()}
    unlisted = sorted(case.name for case in cases if case.name not in listed)
    if "train" not in part_of.values():
        part_of.update(dict.fromkeys(unlisted, "train"))
    elif unlisted:
        notes.append(
            f"{len(unlisted)} case(s) are not in {path.name} and are left out, "
            f"such as '{unlisted[0]}'."
        )
    return part_of, notes


def _is_header(columns: Collection[str]) -> bool:
    return "split" in columns and any(key in columns for key in ("case", "image", "patient"))


def _part_of(row: Row, path: Path) -> SplitPart:
    if row.surplus:
        raise TumorboardError(
            f"{path.name}, line {row.line}: has more cells than the header. "
            "Put quotation marks round values that hold the separator."
        )
    part = "test" if row["split"].casefold() == LEAKED else part_named(row["split"])
    if part is None:
        raise TumorboardError(
            f"{path.name}, line {row.line}: the split is '{row['split']}'. "
            "Use train, validation or test."
        )
    return part
