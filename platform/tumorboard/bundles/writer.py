"""Completing a bundle's folder."""

import json
from pathlib import Path

from tumorboard.bundles.bundle import Bundle, checksums, seal_of
from tumorboard.bundles.manifest import FORMAT, FORMAT_FILE, MANIFEST_FILE, Manifest


def seal(folder: Path, manifest: Manifest) -> Bundle:
    """Writes the manifest, with the checksums of what the folder now holds, and of itself."""
    (folder / MANIFEST_FILE).unlink(missing_ok=True)
    (folder / FORMAT_FILE).write_text(f"{FORMAT}\n")
    files = checksums(folder)
    sizes = {name: (folder / name).stat().st_size for name in files}
    manifest = manifest.model_copy(update={"format": FORMAT, "checksums": files, "sizes": sizes})
    content = json.loads(manifest.model_dump_json())
    content["seal"] = seal_of(content)
    (folder / MANIFEST_FILE).write_text(json.dumps(content, indent=1))
    return Bundle(folder)
