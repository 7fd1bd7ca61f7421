"""The labels in the dataset.json of a Decathlon or nnU-Net data set."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from tumorboard.datasets.mask_scheme import BRATS_2021, BRATS_2023, BRATS_DECATHLON, MaskScheme
from tumorboard.datasets.tissues import name_key
from tumorboard.errors import TumorboardError
from tumorboard.scans.limits import MAX_HEADER_BYTES, MIB
from tumorboard.scans.segments import MAX_LABEL

_NAME = "dataset.json"


def declared_labels(path: Path) -> tuple[MaskScheme | None, int | None]:
    """The scheme, and nnU-Net's label for voxels that nobody has drawn."""
    try:
        if path.stat().st_size > MAX_HEADER_BYTES:
            raise ValueError(f"it is past the limit of {MAX_HEADER_BYTES // MIB} MiB")
        regions = _regions(json.loads(path.read_text(encoding="utf-8-sig")).get("labels") or {})
        ignored = [
            v for name in [*regions] if name_key(name) == "ignore" for v in regions.pop(name)
        ]
        if len(ignored) > 1 or any(set(ignored) & set(values) for values in regions.values()):
            raise ValueError("'ignore' must be one value, which no other label has")
    except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise TumorboardError(
            f"{path.name}: its labels cannot be read ({error}). Correct the file, or remove it."
        ) from error
    return _scheme(regions, _NAME) if regions else None, next(iter(ignored), None)


def scheme_of_regions(declared: Mapping[str, object], name: str) -> MaskScheme | None:
    """From each label's name and its value or values. Raises `ValueError` on a bad one."""
    regions = _regions(declared)
    return _scheme(regions, name) if regions else None


def _regions(declared: Mapping[str, object]) -> dict[str, tuple[int, ...]]:
    """The Decathlon maps values to names; nnU-Net maps names to one value or to several."""
    pairs = list(declared.items())
    if all(key.isdigit() for key in declared):
        pairs = [(str(name), key) for key, name in pairs]
    regions: dict[str, tuple[int, ...]] = {}
    for name, value in pairs:
        listed = value if isinstance(value, list) else [value]
        values = {_label_value(name, each) for each in listed} - {0}
        if values:
            regions[name.strip()] = tuple(sorted({*values, *regions.get(name.strip(), ())}))
    return regions


def _label_value(name: str, value: object) -> int:
    number = re.fullmatch(r"(\d+)(\.0+)?", str(value).strip())
    if not number or int(number[1]) > MAX_LABEL:
        raise ValueError(f"'{name}' is {value}, not a whole number from 0 to {MAX_LABEL}")
    return int(number[1])


def _scheme(regions: dict[str, tuple[int, ...]], source: str) -> MaskScheme:
    outer_first = sorted(regions.items(), key=lambda region: -len(region[1]))
    labels = {value: name for name, values in outer_first for value in values}
    if all(len(values) == 1 for values in regions.values()):
        scheme = MaskScheme.of_labels(source, labels)
    else:
        scheme = MaskScheme.of_regions(source, regions, labels)
    brats = (BRATS_2021, BRATS_2023, BRATS_DECATHLON)
    return next((each for each in brats if _is_brats(regions, each)), scheme)


def _is_brats(regions: dict[str, tuple[int, ...]], scheme: MaskScheme) -> bool:
    def values_named(pattern: str) -> tuple[int, ...] | None:
        matches = (values for name, values in regions.items() if re.match(pattern, name.lower()))
        return next(matches, None)

    oedema = tuple(value for value, name in scheme.labels.items() if name == "oedema")
    return (
        {value for values in regions.values() for value in values} == scheme.labels.keys()
        and values_named(r"(gd.)?enhancing|et$") == scheme.regions["enhancing"]
        and (
            values_named(r".*edema|ed$|snfh") == oedema
            or values_named(r"tumou?r.?core|tc$") == scheme.regions["tumour_core"]
        )
    )
