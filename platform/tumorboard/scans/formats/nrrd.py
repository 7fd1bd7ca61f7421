"""NRRD, with its data in the same file."""

import re
from pathlib import Path

from tumorboard.errors import ScanError
from tumorboard.scans import limits
from tumorboard.scans.failures import CUT_OFF
from tumorboard.scans.formats import Decoded, itk


def read(path: Path, as_mask: bool) -> Decoded:
    with path.open("rb") as file:
        start = file.read(limits.MIB)
        end = re.search(rb"\n\r?\n", start)
        header = start[: end.start() if end else None].decode("latin-1").lower()
        if re.search(r"data ?file *:", header):
            raise ScanError("its voxels are in another file. Save it as a single .nrrd file.")
        if end is None:
            raise ScanError(CUT_OFF)
        fields = dict(re.findall(r"^([a-z ]+): +(.*?)\s*$", header, re.MULTILINE))
        skips = {value for field, value in fields.items() if field.endswith("skip")} - {"0"}
        if fields.get("encoding") not in ("raw", "gzip", "gz") or skips:
            raise ScanError("its data is neither plain raw nor gzip. Save it in one of those.")
        reader = itk.open_header(path, "NrrdImageIO")
        file.seek(end.end())
        itk.check_data(reader, file, compressed=fields["encoding"] != "raw")
    has_position = "space directions" in fields
    return itk.read(reader, has_position or "spacings" in fields, has_position)
