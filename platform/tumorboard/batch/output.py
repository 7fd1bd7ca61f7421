"""`predictions.csv`, the files beside it, and the notes from which a stopped run goes on."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from tumorboard.batch.answers import OK, Answer, Row, row_of
from tumorboard.bundles.manifest import Manifest
from tumorboard.datasets.table import as_spreadsheet_text
from tumorboard.inference.fusion import pool
from tumorboard.inference.prediction import Prediction
from tumorboard.inference.router import Wishes
from tumorboard.scans import stem_of
from tumorboard.storage import Place

TABLE_FILE = "predictions.csv"
POOLED_FILE = "pooled.csv"
_MASK_FOLDER = "predicted_masks"
_NOTES_FOLDER = ".unfinished"


class Output:
    def __init__(self, place: Place, manifest: Manifest, wishes: Wishes) -> None:
        self._place, self._manifest, self._wishes = place, manifest, wishes
        run = f"{manifest.version}-{wishes.all_members:d}{wishes.explain:d}"
        self._notes = place / _NOTES_FOLDER / run
        # Another run has written here since, and may have replaced this one's masks.
        if set((place / _NOTES_FOLDER).folders()) - {run}:
            (place / _NOTES_FOLDER).remove()
        self._notes.write("started", b"")
        self._taken: set[str] = set()
        self.rows: dict[str, list[Row]] = {}
        """By parcel."""

    def resume(self, parcels: Iterable[str]) -> None:
        """Takes up what an earlier run finished of these parcels, if its files are still there."""
        if not (noted := self._notes.files().keys() & set(parcels)):
            return
        present = {f"{_MASK_FOLDER}/{name}" for name in (self._place / _MASK_FOLDER).files()}
        for digest in noted:
            with suppress(ValueError):
                note = json.loads(self._notes.read(digest) or b"")
                if present >= set(note["files"]):
                    self.rows[digest] = note["rows"]
                    self._taken.update(note["stems"])

    def add(self, digest: str, answers: Sequence[Answer]) -> None:
        rows, stems, files = [], [], []
        for answer in answers:
            row = dict(answer.row)
            if answer.files:
                stems.append((stem := self._free_stem(str(row["input"]))).casefold())
                for column, (ending, content) in answer.files.items():
                    row[column] = path = f"{_MASK_FOLDER}/{stem}{ending}"
                    self._place.write(path, content, durable=False)
                    files.append(path)
            rows.append(row)
        note = {"rows": rows, "stems": stems, "files": files}
        self._notes.write(digest, json.dumps(note).encode(), durable=False)
        self.rows[digest] = rows

    def finish(self, rows: Sequence[Row], pool_by: re.Pattern[str] | None) -> None:
        tasks = [panel.task for panel in self._manifest.panels]
        columns = ["input", "status", "label", *(name for task in tasks for name in task.columns)]
        columns += ["mask", "uncertainty", "needs_review", "review_reason", "repairs"]
        if self._wishes.explain:
            columns += ["uncertainty_map" if task.dense else "grad_cam_map" for task in tasks]
        self._write_table(TABLE_FILE, list(dict.fromkeys(columns)), rows)
        if pool_by:
            classes = [column for column in columns if column.startswith("p_")]
            pooled = self._pooled([row for row in rows if row["status"] == OK], classes, pool_by)
            columns = ["input", "scans", "label", *classes, "needs_review"]
            self._write_table(POOLED_FILE, columns, pooled)
        (self._place / _NOTES_FOLDER).remove()

    def _pooled(self, rows: list[Row], classes: list[str], pattern: re.Pattern[str]) -> list[Row]:
        studies = defaultdict(list)
        for row in rows:
            match = pattern.search(name := str(row["input"]))
            studies[match.group(match.lastindex or 0) if match else name].append(
                Prediction(
                    input=name,
                    version=self._manifest.version,
                    members={},
                    probabilities={column[2:]: row[column] for column in classes},
                    review_reasons=(row["review_reason"],) * row["needs_review"],
                )
            )
        return [
            row_of(pool(self._manifest.panels, study, slices)) | {"scans": len(slices)}
            for study, slices in studies.items()
        ]

    def _free_stem(self, name: str) -> str:
        plain = stem = re.sub(r"[^\w.()+ -]", "_", stem_of(Path(name)))[:60].lstrip(".")
        number = len(self._taken)
        while stem.casefold() in self._taken:
            stem, number = f"{plain}~{number}", number + 1
        self._taken.add(stem.casefold())
        return stem

    def _write_table(self, name: str, columns: list[str], rows: Iterable[Row]) -> None:
        table = csv.writer(text := io.StringIO(newline=""))
        table.writerow(map(as_spreadsheet_text, columns))
        table.writerows([_cell(row.get(column)) for column in columns] for row in rows)
        self._place.write(name, text.getvalue().encode(errors="backslashreplace"))


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return round(value, 6)
    return as_spreadsheet_text(value) if isinstance(value, str) else value
