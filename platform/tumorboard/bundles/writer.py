"""Completing a bundle's folder."""

from pathlib import Path

from tumorboard.bundles.bundle import Bundle, checksums
from tumorboard.bundles.manifest import MANIFEST_FILE, Manifest


def seal(folder: Path, manifest: Manifest) -> Bundle:
    """Writes the manifest, with the checksums of what the folder now holds."""
    (folder / MANIFEST_FILE).unlink(missing_ok=True)
    manifest = manifest.model_copy(update={"checksums": checksums(folder)})
    (folder / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
    return Bundle(folder)
