"""Headers whose voxels are in a file beside them: .hdr, .mhd and .nhdr."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tumorboard.errors import ScanError
from tumorboard.folders import scratch_folder
from tumorboard.scans import limits
from tumorboard.scans.formats import MHA, NRRD, Format, refuse_pointer

HEADER_SUFFIXES = (".hdr", ".mhd", ".nhdr")
DATA_SUFFIXES = (".img", ".IMG", ".img.gz", ".raw", ".zraw", ".raw.gz")
_NRRD_FIELD = re.compile(rb"^data ?file *: *(.*)\n?", re.IGNORECASE | re.MULTILINE)
_MHA_FIELD = re.compile(rb"^ElementDataFile *= *(.*)\n?", re.MULTILINE)


def header_of(file: Path) -> Path | None:
    """The .hdr beside an .img."""
    header = file.with_suffix({".img": ".hdr", ".IMG": ".HDR"}.get(file.suffix, file.suffix))
    return header if header != file and header.is_file() else None


def image_of(header: Path) -> Path:
    """The .img beside a .hdr."""
    names = [header.stem + suffix for suffix in DATA_SUFFIXES if "img" in suffix.lower()]
    there = (name for name in names if os.path.lexists(header.parent / name))
    return _beside(header, next(there, names[0]))


def split_header(path: Path, file_format: Format) -> tuple[bytes, Path] | None:
    """The header as it would be with its data attached, and the data file, if it names one."""
    if file_format not in (NRRD, MHA):
        return None
    with path.open("rb") as file:
        start = file.read(limits.MIB)
    if file_format is NRRD:
        header = re.split(rb"\n\r?\n", start, maxsplit=1)[0] + b"\n"
        if not (field := _NRRD_FIELD.search(header)):
            return None
        attached = (header[: field.start()] + header[field.end() :]).rstrip() + b"\n\n"
    else:
        if not (field := _MHA_FIELD.search(start)) or field[1].strip().upper() == b"LOCAL":
            return None
        attached = start[: field.start()] + b"ElementDataFile = LOCAL\n"
    return attached, _beside(path, os.fsdecode(field[1].strip()).removeprefix("./"))


@contextmanager
def with_data_attached(path: Path, file_format: Format) -> Iterator[Path]:
    """One file that holds both, so that ITK itself never follows a name in a header."""
    if not (split := split_header(path, file_format)):
        yield path
        return
    header, data = split
    limits.check_file(data)
    with scratch_folder() as scratch:
        whole = scratch / f"whole{file_format.suffixes[0]}"
        with whole.open("wb") as target, data.open("rb") as source:
            target.write(header)
            shutil.copyfileobj(source, target)
        yield whole


def _beside(header: Path, name: str) -> Path:
    data, folders = header.parent / name, (header.parent.resolve(), header.resolve().parent)
    if re.search(r"[/\\\0]", name) or Path(os.path.realpath(data)).parent not in folders:
        raise ScanError(
            "its voxels are in another file, outside its folder. Put that file beside the header, "
            "and give only its name there."
        )
    if not os.path.isfile(data):  # noqa: PTH113 (`Path.is_file` raises on a name too long)
        raise ScanError(
            f"its voxels are in another file, {name[:200]!r}, which is not beside it. "
            "Give the two together."
        )
    with data.open("rb") as file:
        refuse_pointer(file.read(100))
    return data
