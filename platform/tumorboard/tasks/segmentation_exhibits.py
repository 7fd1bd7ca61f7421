"""The report's plots and table for masks."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tumorboard.tasks.exhibits import Exhibit, ExhibitRow, ExhibitTable, Plot, Series


def mask_exhibits(
    regions: Sequence[str], measures: Mapping[str, np.ndarray], patients: np.ndarray, unit: str
) -> Iterator[Exhibit]:
    """`measures` is what `Segmentation.by_patient` gives."""
    for name, values in measures.items():
        ordered = (np.sort(column[np.isfinite(column)]) for column in values.T)
        series = [
            Series(np.arange(1, len(column) + 1), column, region)
            for region, column in zip(regions, ordered, strict=True)
        ]
        yield Plot(f"{name} per {unit}", f"{unit}s, in order", name, series, points=True)
    numbers = np.unique(patients).tolist()
    cells = np.stack([*measures.values()], -1).reshape(len(numbers), -1).tolist()
    yield ExhibitTable(
        f"{unit.capitalize()}s, worst first",
        [unit.capitalize(), *(f"{region} {name}" for region in regions for name in measures)],
        [
            ExhibitRow(
                numbers[place], [None if np.isnan(value) else value for value in cells[place]]
            )
            for place in np.nan_to_num(measures["Dice"], nan=1).mean(1).argsort(kind="stable")
        ],
        "HD95 is in millimetres, or in pixels where scans give no spacing. It is the mean over a "
        f"{unit}'s scans in which both masks mark the region.",
    )
