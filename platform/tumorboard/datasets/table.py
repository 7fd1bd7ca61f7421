"""Reads CSV tables as people and spreadsheets save them. Every cell stays text."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tumorboard.datasets.names import composed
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


class HeaderError(TumorboardError):
    """A readable table that lacks the columns asked for."""


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, str]
    surplus: bool
    """It has more cells than the header, so its values may be in the wrong columns."""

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


def read_table(path: Path, is_header: Callable[[Collection[str]], bool], needs: str) -> Table:
    """Reads from the first row whose column names satisfy `is_header`, which `needs` describes."""
    text = composed(_read_text(path)).replace("\0", "")  # Fixed-width exports pad with NUL.
    for delimiter in _DELIMITERS:
        records = _records(path, text, delimiter)
        try:
            top = islice(records, _MOST_ROWS_ABOVE_HEADER)
            header = next((cells for _, cells in top if is_header(_columns(cells))), None)
        except TumorboardError:
            continue  # Quotes that are sound with one delimiter look broken with another.
        if header is None:
            continue
        columns = _columns(header)
        _refuse_repeated_headings(path, header, columns)
        rows = [
            Row(
                line,
                {name: cells[at] for name, at in columns.items() if at < len(cells)},
                surplus=any(cells[len(header) :]),
            )
            for line, cells in records
            if cells != header
        ]
        return Table(path, tuple(columns), rows)
    first_line = text.strip().partition("\n")[0].strip()[:120]
    found = f"it starts with '{first_line}'" if first_line else "it is empty"
    raise HeaderError(f"{path.name}: {found}. It needs a header row with {needs}.")


def _read_text(path: Path) -> str:
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise TumorboardError(f"{path.name}: workbooks are not read. Save it as 'CSV UTF-8'.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise TumorboardError(f"{path.name}: is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except OSError as error:
        raise TumorboardError(f"{path}: {error.strerror}. Check the path.") from error


def _records(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for record in reader:
            cells = [_from_spreadsheet_text(cell.strip()) for cell in record]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise TumorboardError(
            f"{path.name}, line {reader.line_num}: {error}. Check the quotation marks."
        ) from error


def _plain(heading: str) -> str:
    return re.sub(r"[^\w+]|_", "", heading.casefold())


def _columns(header: list[str]) -> dict[str, int]:
    """Each column's position, under its standard name if it has one."""
    ranked = sorted(
        (_COLUMN_OF.get(_plain(heading), (_plain(heading), 0)), position)
        for position, heading in enumerate(header)
    )
    columns: dict[str, int] = {}
    for (name, _), position in ranked:
        if name:
            columns.setdefault(name, position)
    return columns


def _refuse_repeated_headings(path: Path, header: list[str], columns: dict[str, int]) -> None:
    plain = [_plain(heading) for heading in header]
    for name, position in columns.items():
        if name in _HEADINGS and plain.count(plain[position]) > 1:
            raise TumorboardError(
                f"{path.name}: two columns are headed '{header[position]}'. Rename or remove one."
            )
