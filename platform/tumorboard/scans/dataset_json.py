"""The channel names in the dataset.json of a Decathlon or nnU-Net data set."""

import functools
import json
from pathlib import Path

from tumorboard.scans.limits import MAX_HEADER_BYTES
from tumorboard.scans.sequences import sequence_name


def description_of(folder: Path) -> Path | None:
    """The dataset.json beside a folder of images."""
    # Only these data sets' own folders: an upload's parent folder is none of its business.
    path = folder.absolute().parent / "dataset.json"
    return path if folder.absolute().name.lower().startswith("images") and path.is_file() else None


def declared_channels(folder: Path) -> dict[str, str]:
    """Position to name; empty if no dataset.json says."""
    if not (path := description_of(folder)) or (status := path.stat()).st_size > MAX_HEADER_BYTES:
        return {}
    return _read(path, status.st_mtime_ns, status.st_size)


@functools.lru_cache(maxsize=32)
def _read(path: Path, *_version: int) -> dict[str, str]:
    try:
        description = json.loads(path.read_bytes())
        declared = description.get("channel_names") or description["modality"]
        return {
            str(int(position)): sequence_name(name) or name.strip().lower()
            for position, name in declared.items()
        }
    except (OSError, ValueError, KeyError, AttributeError, RecursionError):
        return {}  # some other kind of dataset.json
