"""The labels in the dataset.json of a Decathlon or nnU-Net data set."""

import json
import re
from itertools import pairwise
from pathlib import Path

from tumorboard.datasets.mask_scheme import (
    BRATS_2021,
    BRATS_2023,
    BRATS_DECATHLON,
    MaskScheme,
)
from tumorboard.errors import TumorboardError

_NAME = "dataset.json"


def declared_scheme(path: Path) -> MaskScheme | None:
    try:
        declared = json.loads(path.read_text(encoding="utf-8-sig")).get("labels") or {}
        regions = _regions(declared)
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise TumorboardError(
            f"{path.name}: its labels cannot be read ({error}). Correct the file, or remove it."
        ) from error
    if not regions:
        return None
    if brats := _brats_scheme(regions):
        return brats
    if all(len(values) == 1 for values in regions.values()):
        return MaskScheme.of_labels(_NAME, {values[0]: name for name, values in regions.items()})

    outer_first = sorted(regions.items(), key=lambda region: -len(region[1]))
    labels = {value: name for name, values in outer_first for value in values}
    if not all(set(inner) < set(outer) for (_, outer), (_, inner) in pairwise(outer_first)):
        # Regions that merely overlap cannot be written back as one label map.
        return MaskScheme.of_labels(_NAME, {value: f"label_{value}" for value in labels})
    return MaskScheme(
        name=_NAME, labels=dict(sorted(labels.items())), regions=dict(outer_first), nested=True
    )


def _regions(declared: dict[str, object]) -> dict[str, tuple[int, ...]]:
    """The Decathlon maps values to names; nnU-Net maps names to one value or to several."""
    if all(key.isdigit() for key in declared):
        declared = {str(name): key for key, name in declared.items()}
    regions = {}
    for name, value in declared.items():
        values = {int(str(each)) for each in (value if isinstance(value, list) else [value])} - {0}
        if not values <= set(range(256)):
            raise ValueError(f"'{name}' is not numbered from 1 to 255")
        if values and name != "ignore":
            regions[name] = tuple(sorted(values))
    return regions


def _brats_scheme(regions: dict[str, tuple[int, ...]]) -> MaskScheme | None:
    def values_named(pattern: str) -> tuple[int, ...] | None:
        matches = (values for name, values in regions.items() if re.match(pattern, name.lower()))
        return next(matches, None)

    for scheme in (BRATS_2021, BRATS_2023, BRATS_DECATHLON):
        oedema = tuple(value for value, name in scheme.labels.items() if name == "oedema")
        if (
            {value for values in regions.values() for value in values} == scheme.labels.keys()
            and values_named(r"(gd.)?enhancing|et$") == scheme.regions["enhancing"]
            and (
                values_named(r".*edema|ed$|snfh") == oedema
                or values_named(r"tumou?r.?core|tc$") == scheme.regions["tumour_core"]
            )
        ):
            return scheme
    return None
