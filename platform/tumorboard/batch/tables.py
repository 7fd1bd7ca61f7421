"""The content of `predictions.csv`, `lesions.csv` and `pooled.csv`."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from tumorboard.batch.results import EACH_LESION, LESION_COLUMNS, OK, Row, row_of
from tumorboard.bundles.manifest import Manifest
from tumorboard.datasets.table import as_spreadsheet_text
from tumorboard.inference.fusion import pool
from tumorboard.inference.prediction import Prediction


def task_columns(manifest: Manifest) -> list[str]:
    return [column for panel in manifest.panels for column in panel.task.columns]


def predictions_table(manifest: Manifest, rows: Sequence[Row], explain: bool) -> bytes:
    columns = ["input", "status", "label", *task_columns(manifest)]
    columns += ["mask", "uncertainty", "needs_review", "review_reason", "repairs"]
    columns += [f"{panel.task.heat_map}_map" for panel in manifest.panels if explain]
    columns += ["dicom_seg_problem"] * ("dicom_seg" in columns)
    columns += [column for row in rows for column, value in row.items() if value is not None]
    shown = (column for column in dict.fromkeys(columns) if column != EACH_LESION)
    return _versioned(shown, rows, manifest.version)


def lesions_table(manifest: Manifest, rows: Sequence[Row]) -> bytes:
    lesions = (
        lesion | {"input": row["input"], "needs_review": row["needs_review"]}
        for row in rows
        for lesion in row.get(EACH_LESION, ())
    )
    return _versioned(
        ["input", "region", *LESION_COLUMNS, "needs_review"], lesions, manifest.version
    )


def pooled_table(manifest: Manifest, rows: Sequence[Row], pattern: re.Pattern[str]) -> bytes:
    classes = [column for column in task_columns(manifest) if column.startswith("p_")]
    studies = defaultdict(list)
    for row in (row for row in rows if row["status"] == OK):
        match = pattern.search(name := str(row["input"]))
        studies[match.group(match.lastindex or 0) if match else name].append(
            Prediction(
                input=name,
                version=manifest.version,
                members={},
                probabilities={column[2:]: row[column] for column in classes},
                review_reasons=(row["review_reason"],) * row["needs_review"],
            )
        )
    pooled = (
        row_of(pool(manifest.panels, study, slices)) | {"scans": len(slices)}
        for study, slices in studies.items()
    )
    return _versioned(
        ["input", "scans", "label", *classes, "needs_review"], pooled, manifest.version
    )


def _versioned(columns: Iterable[str], rows: Iterable[Row], version: str) -> bytes:
    return as_csv([*columns, "version"], (row | {"version": version} for row in rows))


def as_csv(columns: Collection[str], rows: Iterable[Row]) -> bytes:
    table = csv.writer(text := io.StringIO(newline=""))
    table.writerow(map(_cell, columns))
    table.writerows(map(_cell, map(row.get, columns)) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return round(value, 6)
    if isinstance(value, list | tuple):  # in brackets, or a leading minus would be a formula
        return f"({' '.join(f'{number:g}' for number in value)})"
    return as_spreadsheet_text(value) if isinstance(value, str) else value
