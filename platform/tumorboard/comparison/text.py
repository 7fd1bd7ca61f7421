"""Changes in words."""

from collections.abc import Iterator, Mapping

from tumorboard.comparison.changes import LesionChange, RegionChange
from tumorboard.scans.each_lesion import Lesion

_MOST_SHOWN = 10


def lines_of(regions: Mapping[str, RegionChange]) -> Iterator[str]:
    for name, region in regions.items():
        change = _change(region.volume_change_percent)
        yield f"{name}: {region.before_ml:.2f} mL to {region.after_ml:.2f} mL{change}"
        for lesion in region.lesions[:_MOST_SHOWN]:
            yield f"  {lesion.number}. {summary_of(lesion)}"
        if more := len(region.lesions[_MOST_SHOWN:]) + region.unlisted:
            yield f"  and {more} smaller"


def summary_of(change: LesionChange) -> str:
    sides = [lesion for lesion in (change.before, change.after) if lesion]
    notes = [
        "both sides" if sides[-1].side == "both" else sides[-1].side,
        change.status if change.status != "matched" else None,
        "pieces {} to {}".format(*change.parts) if max(change.parts) > 1 else None,
        " to ".join(map(_size, sides)),
    ]
    percent = change.volume_change_percent if change.status == "matched" else None
    return ", ".join(filter(None, notes)) + _change(percent)


def _size(lesion: Lesion) -> str:
    return f"{lesion.volume_ml:.2f} mL ({lesion.long_axis_mm:.0f} x {lesion.short_axis_mm:.0f} mm)"


def _change(percent: float | None) -> str:
    return "" if percent is None else f", {percent:+.1f}% in volume"
