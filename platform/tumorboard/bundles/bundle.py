"""A bundle on disk: files that are checked against the manifest before they are used."""

import hashlib
import json
from pathlib import Path

from pydantic import ValidationError

from tumorboard.bundles.manifest import FORMAT, MANIFEST_FILE, Manifest
from tumorboard.errors import TumorboardError
from tumorboard.storage import Folder


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksums(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): _checksum(path) for path in files}


def _damaged(where: object, name: str, cause: str) -> TumorboardError:
    return TumorboardError(
        f"{where}: the bundle is damaged: {name} {cause}. Copy it again, or use another version."
    )


def parse_manifest(text: bytes | None, where: object) -> Manifest:
    try:
        content = json.loads(text or b"")
        if content["format"] > FORMAT:
            raise TumorboardError(
                f"{where}: the bundle has format {content['format']}, and this Tumorboard "
                f"reads up to {FORMAT}. Upgrade Tumorboard."
            )
        return Manifest.model_validate(content)
    except (ValueError, KeyError, TypeError, ValidationError) as error:
        raise _damaged(where, MANIFEST_FILE, "cannot be read") from error


class Bundle:
    def __init__(
        self, folder: Path, shown_as: str | None = None, draft: Manifest | None = None
    ) -> None:
        """`draft` stands in for the manifest of a bundle that is still being written."""
        self.folder = folder.absolute()
        self.location = shown_as or str(self.folder)
        self.manifest = draft or parse_manifest(Folder(folder).read(MANIFEST_FILE), self.location)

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
        if _checksum(path) != self.manifest.checksums.get(name):
            return "does not match its checksum"
        return None
