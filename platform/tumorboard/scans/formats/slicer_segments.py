"""The segments that 3D Slicer describes in the header of a .seg.nrrd file."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from tumorboard.scans.formats import Decoded, itk
from tumorboard.scans.scan import Grid
from tumorboard.scans.segments import Overlay, Segment, StoredMask


def read(path: Path, decoded: Decoded, grid: Grid) -> StoredMask | None:
    """None for an NRRD file that describes no segments."""
    header = itk.open_header(path, "NrrdImageIO")
    fields: dict[int, dict[str, str]] = defaultdict(dict)
    for key in header.GetMetaDataKeys():
        if match := re.fullmatch(r"Segment(\d+)_(\w+)", key):
            fields[int(match[1])][match[2]] = header.GetMetaData(key)
    if not fields:
        return None
    # Older versions give each segment a layer of its own, and say neither.
    places = {
        index: (int(each.get("Layer", index)), int(each.get("LabelValue", 1)))
        for index, each in sorted(fields.items())
    }
    numbers = {i: value if len(decoded.array) == 1 else i + 1 for i, (_, value) in places.items()}
    overlay = Overlay((_segment(numbers[i], fields[i]) for i in places), grid)
    if len(decoded.array) == 1:
        overlay.add(decoded.array[0], decoded.grid)
    else:
        for index, (layer, value) in places.items():
            overlay.add((decoded.array[layer] == value) * np.uint16(numbers[index]), decoded.grid)
    return overlay.mask()


def _segment(number: int, fields: dict[str, str]) -> Segment:
    # The entry reads context~category~type~modifier, with each code as scheme^value^meaning.
    entry = re.search(r"TerminologyEntry:([^|]*)", fields.get("Tags", ""))
    codes = [code.split("^") for code in entry[1].split("~")[2:4]] if entry else []
    codes = [code for code in codes if len(code) == 3 and code[1]]
    return Segment(
        number,
        fields.get("Name", ""),
        " ".join(f"{scheme} {value}" for scheme, value, _ in codes),
        " ".join(meaning for *_, meaning in codes),
    )
