"""A bundle on disk: files that are checked against the manifest before they are used."""

import hashlib
import json
from pathlib import Path
from typing import Any

from tumorboard.bundles.format_1 import inconsistencies, migrate
from tumorboard.bundles.manifest import FORMAT, FORMAT_FILE, MANIFEST_FILE, Manifest
from tumorboard.errors import TumorboardError
from tumorboard.storage import Folder, Storage


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksums(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): checksum(path) for path in files}


def _damaged(where: object, name: str, cause: str) -> TumorboardError:
    return TumorboardError(
        f"{where}: the bundle is damaged: {name} {cause}. Copy it again, or use another version."
    )


def seal_of(content: dict[str, Any]) -> str:
    """Of the JSON as stored, so that a field added to the records later changes no old seal."""
    rest = {key: value for key, value in content.items() if key != "seal"}
    return hashlib.sha256(json.dumps(rest, separators=(",", ":")).encode()).hexdigest()


def parse_manifest(text: bytes | None, storage: Storage, shown_as: str | None = None) -> Manifest:
    """`storage` holds the bundle whose manifest `text` is."""
    where = shown_as or storage
    if text is None:
        raise _damaged(where, MANIFEST_FILE, "is missing")
    try:
        content = json.loads(text)
        if content["format"] > FORMAT:
            raise TumorboardError(
                f"{where}: the bundle has format {content['format']}, and this Tumorboard "
                f"reads up to {FORMAT}. Upgrade Tumorboard."
            )
        if evidence := _evidence_of_an_edit(content, storage):
            raise _damaged(where, MANIFEST_FILE, f"was changed after training ({evidence})")
        if content["format"] == 1:
            migrate(content)
        return Manifest.model_validate(content)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise _damaged(where, MANIFEST_FILE, "cannot be read") from error


def _evidence_of_an_edit(content: dict[str, Any], storage: Storage) -> str | None:
    if content["format"] == 1 and not {"seal", "sizes"} & content.keys():
        files = storage.files()
        if FORMAT_FILE not in files:
            return next(inconsistencies(content, files), None)
    return None if content.get("seal") == seal_of(content) else "it does not match its seal"


def check_listing(manifest: Manifest, storage: Storage) -> None:
    """Finds a file that is missing or cut short, without reading any."""
    stored = storage.files()
    for name in manifest.checksums:
        if name not in stored:
            raise _damaged(storage, name, "is missing")
        if stored[name].size != manifest.sizes.get(name, stored[name].size):
            raise _damaged(storage, name, "has the wrong size")


class Bundle:
    def __init__(
        self, folder: Path, shown_as: str | None = None, draft: Manifest | None = None
    ) -> None:
        """`draft` stands in for the manifest of a bundle that is still being written or copied."""
        self.folder = folder.absolute()
        self.location = shown_as or str(self.folder)
        storage = Folder(self.folder)
        self.manifest = draft or parse_manifest(storage.read(MANIFEST_FILE), storage, shown_as)

    def file(self, name: str) -> Path:
        if fault := self._fault(name):
            raise _damaged(self.location, name, fault)
        return self.folder / name

    def faulty_files(self) -> set[str]:
        return set(filter(self._fault, self.manifest.checksums))

    def verify(self) -> None:
        for name in self.manifest.checksums:
            self.file(name)

    def _fault(self, name: str) -> str | None:
        path = self.folder / name
        if not path.resolve().is_relative_to(self.folder.resolve()) or not path.is_file():
            return "is missing"
        if checksum(path) != self.manifest.checksums.get(name):
            return "does not match its checksum"
        return None
