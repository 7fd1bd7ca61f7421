"""What a run keeps in `--out`: its files, the notes from which it resumes, and earlier results.

A file is named after its content, so no run can put another scan's mask where a row points.
"""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tumorboard.batch.results import Row, ScanResult
from tumorboard.bundles.store import new_version
from tumorboard.errors import StorageError, TumorboardError
from tumorboard.scans import stem_of
from tumorboard.scans.find import PREDICTED_FOLDER
from tumorboard.storage import Storage
from tumorboard.workers import ordered_map

TABLE_FILE = "predictions.csv"
POOLED_FILE = "pooled.csv"
LESIONS_FILE = "lesions.csv"
EARLIER_FOLDER = "earlier_predictions"
_NOTES_FOLDER = ".unfinished"
_LONGEST_STEM_BYTES = 60
_COPIES_AT_ONCE = 8


class Output:
    def __init__(self, storage: Storage, settings: str) -> None:
        """`settings` is a digest of the model and of the options that change an answer."""
        self._storage, self._notes = storage, storage / _NOTES_FOLDER / settings
        self._files: set[str] = set()
        self.rows: dict[str, list[Row]] = {}
        """By shard."""

    def resume(self, shards: Iterable[str]) -> None:
        """Takes up what an earlier run finished of these shards, if its files are still there."""
        self._notes.write("started", b"")  # so that an --out that cannot be written fails at once
        if not (noted := self._notes.files().keys() & set(shards)):
            return
        present = self._present()
        for digest in noted:
            with suppress(ValueError):
                note = json.loads(self._notes.read(digest) or b"")
                if all(present.get(name) == size for name, size in note["sizes"].items()):
                    self.rows[digest] = note["rows"]
                    self._files.update(note["sizes"])

    def add(self, digest: str, results: Sequence[ScanResult]) -> None:
        rows, sizes = [], {}
        for result in results:
            rows.append(row := dict(result.row))
            for column, (ending, content) in result.files.items():
                row[column] = name = _file_name(row["input"], ending, content)
                self._storage.write(name, content, durable=False)
                sizes[name] = len(content)
        self._notes.write(digest, json.dumps({"rows": rows, "sizes": sizes}).encode(), False)
        self.rows[digest] = rows
        self._files.update(sizes)

    def finish(self, tables: Mapping[str, bytes]) -> Storage | None:
        """Writes the tables. Returns where the results that they replace now are, if anywhere."""
        present = self._present().keys()
        if missing := self._files - present:
            raise TumorboardError(
                f"{self._storage}/{min(missing)} was removed during the run. Run it again."
            )
        names = (TABLE_FILE, POOLED_FILE, LESIONS_FILE)
        old = {name: text for name in names if (text := self._storage.read(name))}
        unused, earlier = present - self._files, None
        if unused or any(tables.get(name) != text for name, text in old.items()):
            cells = re.split(r"[,;\"\t\r\n]", old.get(TABLE_FILE, b"").decode(errors="replace"))
            earlier = self._keep([*old, *unused | (present & set(cells))])
        # In this order, a run that stops here leaves no table beside another run's files.
        self._storage.delete(old.keys() - {TABLE_FILE})
        for name, text in tables.items():
            self._storage.write(name, text)
        self._storage.delete(unused)
        with suppress(StorageError):
            (self._storage / _NOTES_FOLDER).remove()
        return earlier

    def _present(self) -> dict[str, int]:
        files = (self._storage / PREDICTED_FOLDER).files()
        return {f"{PREDICTED_FOLDER}/{name}": listed.size for name, listed in files.items()}

    def _keep(self, names: Collection[str]) -> Storage:
        earlier = self._storage / EARLIER_FOLDER / new_version()

        def copy(name: str) -> None:
            earlier.write(name, self._storage.read(name) or b"", durable=False)

        list(ordered_map(copy, names, _COPIES_AT_ONCE))
        return earlier


def _file_name(scan: str, ending: str, content: bytes) -> str:
    plain = re.sub(r"[^\w.()+ -]", "_", stem_of(Path(scan))).lstrip(".")
    stem = plain.encode()[:_LONGEST_STEM_BYTES].decode(errors="ignore")
    digest = hashlib.sha256(ascii(scan).encode() + content).hexdigest()[:12]
    return f"{PREDICTED_FOLDER}/{stem}-{digest}{ending}"
