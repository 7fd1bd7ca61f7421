"""Data on S3, copied to this node's cache so that readers see ordinary files."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tumorboard.errors import StorageError
from tumorboard.folders import cache_entry, cache_limit, exclusively, trim_cache
from tumorboard.keys import key_of
from tumorboard.storage import Folder, Listed, Storage, open_storage

_INDEX = "index.json"
_FILES_AT_A_TIME = 500


def is_safe_name(name: str) -> bool:
    """Whether a key stays inside the folder that it is copied to."""
    return not {"", ".", ".."} & set(name.split("/"))


def _safe_files(storage: Storage) -> dict[str, Listed]:
    return {name: listed for name, listed in storage.files().items() if is_safe_name(name)}


def scans_under(storage: Storage) -> tuple[Storage, dict[str, Listed], str]:
    """The prefix and its files; or, where it names one file, the prefix above and that name."""
    above, name = storage.split()
    if name and (listed := above.listing(name)):
        return above, {name: listed}, name
    files = _safe_files(storage)
    if not files:
        raise StorageError(f"{storage}: there is nothing here. Check the path.")
    return storage, files, ""


@contextmanager
def local_data(location: str | Path) -> Iterator[Path]:
    """A folder, a table or a zip on this disk. Only what has changed is downloaded again."""
    storage = open_storage(location)
    if isinstance(storage, Folder):
        yield storage.path
        return
    source, files, name = scans_under(storage)
    if name and not name.lower().endswith(".zip"):
        # A table names the scans beside it.
        files = _safe_files(source)
    size, limit = sum(listed.size for listed in files.values()), cache_limit()
    if size > limit:
        raise StorageError(
            f"{source}: its {size / 1e9:.3g} GB are past the cache's limit of {limit / 1e9:g} GB. "
            "Raise TUMORBOARD_CACHE_GB, or give a narrower prefix."
        )
    with cache_entry("data", key_of(str(storage))) as entry:
        # The last part of the prefix is kept, because layouts take meaning from a folder's name.
        folder = entry / "files" / str(source).rpartition("/")[2].lstrip(".")
        with exclusively(entry):
            _synchronise(source, files, Folder(entry), folder)
        yield folder / name


def _synchronise(source: Storage, files: Mapping[str, Listed], entry: Folder, folder: Path) -> None:
    tags = json.loads(entry.read(_INDEX) or "{}")
    present = Folder(folder).files()
    for name in present.keys() - files.keys():
        (folder / name).unlink()
    tags = {
        n: tag for n, tag in tags.items() if n in present and n in files and files[n].tag == tag
    }
    wanted = [name for name in files if name not in tags]
    needed = sum(files[name].size for name in wanted)
    trim_cache(max(1, cache_limit() - needed))
    if needed > shutil.disk_usage(entry.path).free:
        raise StorageError(
            f"{source}: its copy needs {needed / 1e9:.3g} GB in {entry.path.parent}. Free some "
            "space, or set TUMORBOARD_HOME to a folder on another disk."
        )
    try:
        for start in range(0, len(wanted), _FILES_AT_A_TIME):
            names = wanted[start : start + _FILES_AT_A_TIME]
            source.download({name: folder / name for name in names})
            tags |= {name: files[name].tag for name in names}
    finally:
        entry.write(_INDEX, json.dumps(tags).encode())
