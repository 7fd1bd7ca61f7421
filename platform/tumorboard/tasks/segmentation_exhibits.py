"""The report's plots and table for masks."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tumorboard.tasks.exhibits import Exhibit, ExhibitRow, ExhibitTable, Plot, Series


def mask_exhibits(
    regions: Sequence[str], measures: Mapping[str, np.ndarray], patients: np.ndarray, unit: str
) -> Iterator[Exhibit]:
    """`measures` is what `Segmentation.by_patient` gives."""
    dice = measures["Dice"]
    scored = np.isfinite(dice).sum(1)
    order = np.where(scored, np.nansum(dice, 1) / scored.clip(1), np.inf).argsort(kind="stable")
    caption = (
        f"Each position is one {unit}, worst Dice first, numbered as in the table of {unit}s."
        + " A line joins its regions." * (len(regions) > 1)
    )
    for name, values in measures.items():
        series = [
            Series(np.arange(1, len(order) + 1), column, region)
            for region, column in zip(regions, values[order].T, strict=True)
        ]
        top = float(np.nanmax([1, *values.ravel()]))
        title = f"{name} per {unit}"
        yield Plot(title, unit, name, series, caption, points=True, categories=True, top=top)
    numbers = np.unique(patients).tolist()
    cells = np.stack([*measures.values()], -1).reshape(len(numbers), -1).tolist()
    yield ExhibitTable(
        f"{unit.capitalize()}s, worst first",
        [unit.capitalize(), *(f"{region} {name}" for region in regions for name in measures)],
        [
            ExhibitRow(
                numbers[place], [None if np.isnan(value) else value for value in cells[place]]
            )
            for place in order
        ],
        "HD95 is in millimetres, or in pixels where scans give no spacing. It is the mean over a "
        f"{unit}'s scans in which both masks mark the region. A dash means that there is "
        "nothing to measure: a region that is rightly empty has no Dice.",
    )
