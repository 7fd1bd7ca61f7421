"""The registry of formats: how each is recognised, and the module that reads it.

A format's module has `read(path, as_mask) -> Decoded`. It is imported, with its library, when a
file of that format is first met.
"""

import importlib
import re
import stat
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np

from tumorboard.errors import ScanError
from tumorboard.scans.failures import COPY_AGAIN
from tumorboard.scans.scan import Grid


@dataclass(frozen=True, eq=False)
class Decoded:
    array: np.ndarray
    """(channels, *grid.shape)."""
    grid: Grid
    colour: bool = False
    """The channels are grey or RGB, with or without alpha, rather than sequences."""
    modality: str | None = None
    repairs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Format:
    name: str
    module_name: str
    signature: bytes
    """A regular expression for the start of the file."""
    suffixes: tuple[str, ...]
    """Used only to find files; their content decides how they are read."""

    @property
    def module(self) -> ModuleType:
        return importlib.import_module(f"{__name__}.{self.module_name}")


DICOM = Format(
    "DICOM", "dicom", rb".{128}DICM|(DICM)?[\x02\x08]\0[\0-\x20]\0|\0\x08\0[\0-\x20][A-Z]{2}",
    (".dcm", ".dicom", ".ima"),
)  # fmt: skip
MATLAB = Format("MATLAB", "matlab", rb"MATLAB \d|(.{512})?\x89HDF\r\n", (".mat",))
NIFTI = Format(
    "NIfTI", "nifti", rb"\x1f\x8b|.{344}n[+i]1\0|.{4}n[+i]2\0|\x5c\x01\0\0|\0\0\x01\x5c",
    (".nii", ".nii.gz", ".hdr"),
)  # fmt: skip
NRRD = Format("NRRD", "nrrd", rb"NRRD000", (".nrrd", ".nhdr"))
MHA = Format("MHA", "mha", rb"(\w+ *=[^\n]*\n)*(ObjectType|NDims) *=", (".mha", ".mhd"))
FORMATS = (
    DICOM,  # first, because its preamble may hold a TIFF header
    Format("PNG", "picture", rb"\x89PNG", (".png",)),
    Format("JPEG", "picture", rb"\xff\xd8\xff", (".jpg", ".jpeg", ".jfif")),
    Format("TIFF", "tiff", rb"II[*+]\0|MM\0[*+]", (".tif", ".tiff")),
    Format("BMP", "picture", rb"BM.{12}[\x0c-\x7c]\0\0\0", (".bmp",)),
    MATLAB,
    NIFTI,
    NRRD,
    MHA,
)
SCAN_SUFFIXES = frozenset(suffix for each in FORMATS for suffix in each.suffixes)
VOLUME_SUFFIXES = frozenset(NIFTI.suffixes + NRRD.suffixes + MHA.suffixes)


class PointerError(ScanError):
    """A Git LFS pointer, where a checkout should have put the file."""


def refuse_pointer(start: bytes) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise PointerError("it is a Git LFS pointer, not the data itself. Run `git lfs pull`.")


def format_of(path: Path) -> Format:
    if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for ever
        raise ScanError("it is not a regular file. Give the scan's own file.")
    with path.open("rb") as file:
        start = file.read(1024)
    if not start:
        raise ScanError(f"the file is empty. {COPY_AGAIN}")
    refuse_pointer(start)
    for candidate in FORMATS:
        if re.match(candidate.signature, start, re.DOTALL):
            return candidate
    names = ", ".join(each.name for each in FORMATS)
    raise ScanError(f"it is not a scan in a known format. Convert it to one of {names}.")


def sniff(path: Path) -> Format | None:
    try:
        return format_of(path)
    except (ScanError, OSError):
        return None
