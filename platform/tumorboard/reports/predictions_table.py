"""`predictions.csv` and the mask files beside it."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from tumorboard.datasets.table import as_spreadsheet_text
from tumorboard.errors import TumorboardError
from tumorboard.inference.prediction import Failure, Prediction
from tumorboard.inference.predictor import Predictor
from tumorboard.scans import stem_of

TABLE_FILE = "predictions.csv"
POOLED_FILE = "pooled.csv"
_MASK_FOLDER = "predicted_masks"


def write_predictions(
    predictor: Predictor,
    results: Iterable[Prediction | Failure],
    folder: Path,
    pool_by: re.Pattern[str] | None = None,
) -> tuple[int, list[Failure]]:
    """Returns the number of scans answered, and the failures."""
    columns = ["input", "status"]
    columns += [column for panel in predictor.panels for column in panel.task.columns]
    if "mask" not in columns:
        columns.append("mask")
    if "label" not in columns:
        if pool_by:
            raise TumorboardError("--pool joins the classes of slices; this model gives no class.")
        columns.insert(2, "label")
    columns.append("repairs")
    folder.mkdir(parents=True, exist_ok=True)
    answered, failures = 0, []
    studies: dict[str, list[Prediction]] = defaultdict(list)
    taken: set[str] = set()

    def rows() -> Iterator[dict[str, object]]:
        nonlocal answered
        for result in results:
            if isinstance(result, Prediction):
                try:
                    yield _row(result) | _write_masks(result, folder, taken)
                except TumorboardError as error:
                    result = Failure(result.input, f"{result.input}: {error}")
                else:
                    answered += 1
                    if pool_by:
                        match = pool_by.search(result.input)
                        study = match.group(match.lastindex or 0) if match else result.input
                        studies[study].append(replace(result, mask=None, grid=None))
                    continue
            failures.append(result)
            yield {"input": result.input, "status": result.cause}

    _write_table(folder / TABLE_FILE, columns, rows())
    if pool_by:
        pooled = (
            _row(predictor.pool(slices, study)) | {"scans": len(slices)}
            for study, slices in studies.items()
        )
        classes = [column for column in columns if column.startswith("p_")]
        _write_table(folder / POOLED_FILE, ["input", "scans", "label", *classes], pooled)
    return answered, failures


def _row(prediction: Prediction) -> dict[str, object]:
    row: dict[str, object] = {"input": prediction.input, "status": "ok", "label": prediction.label}
    row |= {f"p_{name}": p for name, p in (prediction.probabilities or {}).items()}
    row["repairs"] = " ".join(prediction.repairs)
    for region, measures in prediction.lesions.items():
        row |= {f"{region}_{measure}": value for measure, value in measures.items()}
    return row


def _write_masks(prediction: Prediction, folder: Path, taken: set[str]) -> dict[str, object]:
    if not (files := prediction.mask_files()):
        return {}
    stem = re.sub(r"[^\w.()+ -]", "_", stem_of(Path(prediction.input)))[:60].lstrip(".")
    if stem.casefold() in taken:
        stem = f"{stem}~{len(taken)}"
    taken.add(stem.casefold())
    (folder / _MASK_FOLDER).mkdir(exist_ok=True)
    written: dict[str, object] = {}
    for suffix, content in files.items():
        path = f"{_MASK_FOLDER}/{stem}_mask{suffix}"
        written.setdefault("dicom_seg" if suffix.endswith(".dcm") else "mask", path)
        (folder / path).write_bytes(content)
    return written


def _write_table(path: Path, columns: list[str], rows: Iterable[dict[str, object]]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        table = csv.writer(file)
        table.writerow(map(as_spreadsheet_text, columns))
        for row in rows:
            table.writerow(_cell(row.get(column)) for column in columns)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return round(value, 6)
    return as_spreadsheet_text(value) if isinstance(value, str) else value
