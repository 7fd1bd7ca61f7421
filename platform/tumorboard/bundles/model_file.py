"""A bundle as one file: a zip of its folder."""

import shutil
import zipfile
from pathlib import Path

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import MANIFEST_FILE
from tumorboard.errors import ScanError, TumorboardError
from tumorboard.folders import scratch_folder
from tumorboard.scans.archives import is_zip, unpack_zip
from tumorboard.scans.failures import blamed_on, decoding
from tumorboard.scans.limits import MIB
from tumorboard.storage import Storage

MAX_MANIFEST_BYTES = 64 * MIB
MAX_FILES = 10_000


def write_model_file(bundle: Bundle, target: Storage) -> None:
    """The file appears whole or not at all, and replaces nothing."""
    above, name = target.split()
    if not name or name in above.folders() or above.listing(name):
        raise TumorboardError(f"{target}: this exists already. Give the name of a new file.")
    bundle.verify()
    with scratch_folder() as scratch:
        # Not compressed: weights barely shrink, and it would slow both ends.
        with zipfile.ZipFile(scratch / "model", "w", strict_timestamps=False) as archive:
            for member in (MANIFEST_FILE, *bundle.manifest.checksums):
                archive.write(bundle.folder / member, member)
        above.upload({name: scratch / "model"})


def unpack_model_file(file: Path, folder: Path, shown_as: str) -> Bundle:
    """Replaces `folder` with the file's bundle, every part of which has matched its checksum."""
    shutil.rmtree(folder, ignore_errors=True)
    try:
        _check_contents(file, shown_as)
        unpack_zip(file, folder, shown_as)
        bundle = Bundle(folder, shown_as)
        bundle.verify()
    except BaseException as error:
        shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, ScanError):  # which would be blamed on the scan being answered
            raise TumorboardError(str(error)) from error
        raise
    return bundle


def _check_contents(file: Path, shown_as: str) -> None:
    """Refuses any other file, such as a zip of scans, before it is unpacked."""
    sizes = {}
    if is_zip(file):
        with blamed_on(shown_as), decoding("model"), zipfile.ZipFile(file) as archive:
            sizes = {member.filename: member.file_size for member in archive.infolist()}
    if MANIFEST_FILE not in sizes:
        raise TumorboardError(
            f"{shown_as}: this is not a model. Give a store, a version in one, or a file made by "
            "`tumorboard export`."
        )
    if len(sizes) > MAX_FILES or sizes[MANIFEST_FILE] > MAX_MANIFEST_BYTES:
        raise TumorboardError(
            f"{shown_as}: it is past a model's limits of {MAX_FILES:,} files and a manifest of "
            f"{MAX_MANIFEST_BYTES // MIB} MiB. Export the model again."
        )
