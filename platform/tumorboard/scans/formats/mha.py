"""MetaImage. `detached` joins a header to its data file first."""

import mmap
import re
from pathlib import Path
from typing import BinaryIO

from tumorboard.errors import ScanError
from tumorboard.scans import limits
from tumorboard.scans.failures import COPY_AGAIN, CUT_OFF
from tumorboard.scans.formats import Decoded, itk

_DATA_FIELD = b"ElementDataFile"
_DETACHED = "its voxels are in another file. Save it as a single .mha file."
# MetaIO prints to stderr, where nothing can silence it, when one of these is amiss.
_REQUIRED = {
    "NDims": r"[2-4]",
    "DimSize": r"\d{1,9}( +\d{1,9}){1,3}",
    "ElementType": r"MET_(U?(CHAR|SHORT|INT|LONG|LONG_LONG)|FLOAT|DOUBLE)(_ARRAY)?",
}


def read(path: Path, as_mask: bool) -> Decoded:
    with path.open("rb") as file:
        fields = _read_fields(file)
        reader = itk.open_header(path, "MetaImageIO")
        compressed = fields.get("CompressedData", "").startswith(("T", "t", "1"))
        stored = path.stat().st_size - file.tell()
        if compressed and int(fields.get("CompressedDataSize", 0)) != stored:
            raise ScanError(f"its data is not CompressedDataSize bytes long. {COPY_AGAIN}")
        itk.check_data(reader, file, compressed)
    has_spacing = "ElementSpacing" in fields or "ElementSize" in fields
    return itk.read(reader, has_spacing, has_position=has_spacing)


def _read_fields(file: BinaryIO) -> dict[str, str]:
    """Leaves the file at the start of its data."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        position = content.find(_DATA_FIELD, 0, limits.MIB)
        if position < 0:
            raise ScanError(CUT_OFF)
        # With no second mention anywhere, MetaIO cannot take any other line for this field.
        if content.find(_DATA_FIELD, position + 1) >= 0:
            raise ScanError(_DETACHED)
    header = file.read(position).decode("latin-1")
    if not re.fullmatch(_DATA_FIELD + rb" *= *(LOCAL|Local|local)\r?\n", file.readline(100)):
        raise ScanError(_DETACHED)
    fields = dict(re.findall(r"^(\w+) *= *(.*?)\s*$", header, re.MULTILINE))
    for field, pattern in _REQUIRED.items():
        if not re.fullmatch(pattern, fields.get(field, "")):
            raise ScanError(f"its header has no valid {field}. Export it again.")
    if len(fields["DimSize"].split()) != int(fields["NDims"]):
        raise ScanError("DimSize and NDims disagree in its header. Export it again.")
    if fields.get("BinaryData", "T")[:1] not in "Tt1" or int(fields.get("HeaderSize", 0)) > 0:
        raise ScanError("its data is text, or does not follow its header. Export it again.")
    return fields
