"""The cells of an .xlsx workbook, as text."""

import warnings
import zipfile
from contextlib import closing
from pathlib import Path

from tumorboard.errors import TumorboardError

_MOST_BYTES = 50_000_000
_MOST_CELLS = 5_000_000


def read_sheets(path: Path) -> list[list[list[str]]]:
    """The rows of each visible sheet. A formula gives the value that was saved with it."""
    from openpyxl import load_workbook

    too_large = TumorboardError(f"{path.name}: the workbook is too large. Save it as 'CSV UTF-8'.")
    sheets: list[list[list[str]]] = []
    cells = 0
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > _MOST_BYTES:
                raise too_large
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and drop-down lists
            closing(load_workbook(path, read_only=True, data_only=True)) as workbook,
        ):
            for sheet in (one for one in workbook.worksheets if one.sheet_state == "visible"):
                sheet.reset_dimensions()  # some programs state them wrongly
                sheets.append(rows := [])
                for row in sheet.iter_rows(values_only=True):
                    if (cells := cells + max(1, len(row))) > _MOST_CELLS:
                        raise too_large
                    rows.append(["" if value is None else str(value) for value in row])
    except TumorboardError:
        raise
    except Exception as error:  # a damaged workbook fails in zipfile, the XML parser or openpyxl
        raise TumorboardError(
            f"{path.name}: it cannot be read as a workbook. Save it again as .xlsx, with no "
            "password, or as 'CSV UTF-8'."
        ) from error
    return sheets
