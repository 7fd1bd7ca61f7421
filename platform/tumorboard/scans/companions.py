"""The files that must travel with a scan's or a mask's file for it to be read elsewhere."""

from contextlib import suppress
from pathlib import Path

from tumorboard.errors import ScanError
from tumorboard.scans.dataset_json import description_of
from tumorboard.scans.files import suffix_of
from tumorboard.scans.formats import NIFTI, format_of
from tumorboard.scans.formats.detached import HEADER_SUFFIXES, image_of, split_header


def companions(file: Path) -> list[Path]:
    return [one for one in (description_of(file.parent), data_file_of(file)) if one]


def data_file_of(file: Path) -> Path | None:
    """Where a header's voxels are. None too if that cannot be told; reading it says why."""
    if suffix_of(file) in HEADER_SUFFIXES:
        with suppress(ScanError, OSError):
            if (file_format := format_of(file)) is NIFTI:
                return image_of(file)
            if split := split_header(file, file_format):
                return split[1]
    return None
