"""A bundle on disk: files that are checked against the manifest before they are used."""

import hashlib
import json
from pathlib import Path

from pydantic import ValidationError

from tumorboard.bundles.manifest import FORMAT, MANIFEST_FILE, Manifest
from tumorboard.errors import TumorboardError


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksums(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): _checksum(path) for path in files}


class Bundle:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        try:
            content = json.loads((folder / MANIFEST_FILE).read_bytes())
            if content["format"] > FORMAT:
                raise TumorboardError(
                    f"{folder}: the bundle has format {content['format']}, and this Tumorboard "
                    f"reads up to {FORMAT}. Upgrade Tumorboard."
                )
            self.manifest = Manifest.model_validate(content)
        except (OSError, ValueError, KeyError, TypeError, ValidationError) as error:
            raise self._damaged(MANIFEST_FILE, "cannot be read") from error

    def file(self, name: str) -> Path:
        path = self.folder / name
        if not path.resolve().is_relative_to(self.folder.resolve()) or not path.is_file():
            raise self._damaged(name, "is missing")
        if _checksum(path) != self.manifest.checksums.get(name):
            raise self._damaged(name, "does not match its checksum")
        return path

    def verify(self) -> None:
        for name in self.manifest.checksums:
            self.file(name)

    def _damaged(self, name: str, cause: str) -> TumorboardError:
        return TumorboardError(
            f"{self.folder}: the bundle is damaged: {name} {cause}. "
            "Copy it again, or use another version."
        )
