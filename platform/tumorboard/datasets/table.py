"""Reads CSV and .xlsx tables as people and spreadsheets save them. Every cell stays text."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tumorboard.datasets.names import composed
from tumorboard.datasets.workbook import read_sheets
from tumorboard.errors import TumorboardError

TABLE_SUFFIXES = (".csv", ".tsv")
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")

# Each column's accepted headings, best first, compared without case, spaces or punctuation.
_HEADINGS = {
    "image": "image imagepath imagefile imagename img imgpath filename filepath file path scan "
    "imageid images",
    "mask": "mask maskpath maskfile maskname segmentation segmentationpath seg masks",
    "label": "label class classname diagnosis category tumortype tumourtype target labels",
    "patient": "patient patientid pid subject subjectid participant participantid",
    "split": "split part subset partition set",
    "case": "case caseid id",
    "study": "studyinstanceuid studyuid study studyid",
    "series": "seriesinstanceuid seriesuid series seriesid",
}
_COLUMN_OF = {
    heading: (column, rank)
    for column, headings in _HEADINGS.items()
    for rank, heading in enumerate(headings.split())
}
_DELIMITERS = ",;\t|"
_MOST_ROWS_ABOVE_HEADER = 20
_FORMULA = re.compile(r"'*[=+\-@\s]")
Records = Iterator[tuple[int, list[str]]]
"""Each row's line and cells."""


class HeaderError(TumorboardError):
    """A readable table that lacks the columns asked for."""


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, str]
    surplus: bool
    """It has more cells than the header, so its values may be in the wrong columns."""
    by_heading: dict[str, str]
    """Every cell, under its heading as typed."""

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")


@dataclass(frozen=True)
class Table:
    path: Path
    columns: tuple[str, ...]
    rows: list[Row]


def as_spreadsheet_text(cell: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _from_spreadsheet_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def read_table(
    path: Path,
    is_header: Callable[[Collection[str]], bool],
    needs: str,
    headings: Mapping[str, str] | None = None,
) -> Table:
    """Reads from the first row whose column names satisfy `is_header`, which `needs` describes.

    `headings` has the user's choice for some columns, as in `{"label": "Grade"}`.
    """
    chosen = {column: plain_heading(heading) for column, heading in (headings or {}).items()}
    start, readings = _readings(path)
    for records in readings:
        try:
            top = islice(records, _MOST_ROWS_ABOVE_HEADER)
            header = next((cells for _, cells in top if is_header(_columns(cells, chosen))), None)
        except TumorboardError:
            continue  # Quotes that are sound with one delimiter look broken with another.
        if header is None:
            continue
        columns = _columns(header, chosen)
        _refuse_repeated_headings(path, header, columns)
        rows = [
            Row(
                line,
                {name: cells[at] for name, at in columns.items() if at < len(cells)},
                surplus=not is_workbook(path) and any(cells[len(header) :]),
                by_heading={key: cell for key, cell in zip(header, cells, strict=False) if key},
            )
            for line, cells in records
            if cells != header
        ]
        return Table(path, tuple(columns), rows)
    found = f"it starts with '{start[:120]}'" if start else "it is empty"
    raise HeaderError(f"{path.name}: {found}. It needs a header row with {needs}.")


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in WORKBOOK_SUFFIXES


def _readings(path: Path) -> tuple[str, list[Records]]:
    """How the file starts; and its records in each sheet, or with each delimiter."""
    if not path.exists():
        raise TumorboardError(f"{path}: there is no such file. Check the path.")
    if path.suffix.lower() == ".xlsx":
        sheets = read_sheets(path)
        first = next((row for sheet in sheets for row in sheet if any(row)), [])
        return ",".join(first), [_tidied(enumerate(sheet, 1)) for sheet in sheets]
    text = _read_text(path).replace("\0", "")  # Fixed-width exports pad with NUL.
    start = text.strip().partition("\n")[0].strip()
    return start, [_tidied(_records(path, text, delimiter)) for delimiter in _DELIMITERS]


def _tidied(records: Iterable[tuple[int, list[str]]]) -> Records:
    for line, record in records:
        if any(cells := [_from_spreadsheet_text(composed(cell).strip()) for cell in record]):
            yield line, cells


def _read_text(path: Path) -> str:
    if is_workbook(path):
        raise TumorboardError(f"{path.name}: it is not read. Save it as .xlsx or 'CSV UTF-8'.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise TumorboardError(f"{path.name}: is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except OSError as error:
        raise TumorboardError(f"{path}: {error.strerror}. Check the path.") from error


def _records(path: Path, text: str, delimiter: str) -> Records:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for record in reader:
            yield reader.line_num, record
    except csv.Error as error:
        raise TumorboardError(
            f"{path.name}, line {reader.line_num}: {error}. Check the quotation marks."
        ) from error


def plain_heading(heading: str) -> str:
    return re.sub(r"[^\w+]|_", "", composed(heading).casefold())


def _columns(header: list[str], chosen: Mapping[str, str]) -> dict[str, int]:
    """Each column's position, under its standard name if it has one."""
    plain = [plain_heading(heading) for heading in header]
    ranked = sorted((_COLUMN_OF.get(one, (one, 0)), position) for position, one in enumerate(plain))
    columns: dict[str, int] = {}
    for (name, _), position in ranked:
        if name and name not in chosen and plain[position] not in chosen.values():
            columns.setdefault(name, position)
    return columns | {name: plain.index(own) for name, own in chosen.items() if own in plain}


def _refuse_repeated_headings(path: Path, header: list[str], columns: dict[str, int]) -> None:
    plain = [plain_heading(heading) for heading in header]
    for name, position in columns.items():
        if name in _HEADINGS and plain.count(plain[position]) > 1:
            raise TumorboardError(
                f"{path.name}: two columns are headed '{header[position]}'. Rename or remove one."
            )
