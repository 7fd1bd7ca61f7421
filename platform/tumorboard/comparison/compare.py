"""Answering two studies, aligning them, and measuring what changed."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tumorboard.bundles.manifest import Panel
from tumorboard.comparison.changes import RegionChange, RegionMask, region_change
from tumorboard.comparison.picture import draw_changes
from tumorboard.comparison.visits import days_between, differing_identifier
from tumorboard.errors import ScanError, TumorboardError
from tumorboard.inference.prediction import Prediction
from tumorboard.inference.predictor import Predictor
from tumorboard.scans.movement import HeadFinder, doubt_about
from tumorboard.scans.scan import Scan
from tumorboard.scans.study import can_be_registered, describe_movement, preference
from tumorboard.storage import open_storage

NOTE = "These are measurements for research, not a response category."
_OVERRULE = "To compare them all the same, use --different-patients."


@dataclass(frozen=True, kw_only=True)
class StudyComparison:
    before: Prediction
    after: Prediction
    regions: dict[str, RegionChange]
    not_assessable: dict[str, str]
    """The regions that one of the studies cannot show, and why."""
    days: int | None
    """From one study to the other, where both are DICOM."""
    movement: np.ndarray
    """From a position in the later study to the same anatomy in the earlier, in RAS millimetres."""
    review_reasons: tuple[str, ...]
    picture: bytes = field(repr=False)
    """A PNG."""

    @property
    def needs_review(self) -> bool:
        return bool(self.review_reasons)

    def _repr_png_(self) -> bytes:
        return self.picture

    def to_json(self) -> dict[str, Any]:
        assert self.after.grid is not None
        return {
            "before": self.before.input,
            "after": self.after.input,
            "version": self.after.version,
            "days": self.days,
            "alignment": describe_movement(self.movement, self.after.grid),
            "movement": self.movement.tolist(),
            "regions": {name: one.model_dump(mode="json") for name, one in self.regions.items()},
            "not_assessable": self.not_assessable,
            "needs_review": self.needs_review,
            "review_reasons": list(self.review_reasons),
            "note": NOTE,
        }

    def save(self, folder: str | Path) -> None:
        """Write the measurements, the picture, and each study's mask on its own grid."""
        out = open_storage(folder)
        out.write("comparison.png", self.picture)
        for name, answer in (("before", self.before), ("after", self.after)):
            out.write(f"{name}-mask.nii.gz", answer.mask_files()[".nii.gz"])
        out.write("comparison.json", json.dumps(self.to_json(), indent=1).encode())


def compare_scans(
    predictor: Predictor, before: Scan, after: Scan, different_patients: bool = False
) -> StudyComparison:
    values = {n: v for p in predictor.panels for n, v in _regions_of(p).items()}
    if not values:
        raise TumorboardError("This model draws no masks. Compare with one that segments.")
    for scan in (before, after):
        if not can_be_registered(scan.grid):
            raise ScanError(
                f"{scan.name}: it cannot be aligned to another study. Give a volume of the whole "
                "head whose header places it, as DICOM and NIfTI do."
            )
    pair = f"{before.name} and {after.name}"
    if (tag := differing_identifier(before, after)) and not different_patients:
        raise TumorboardError(f"{pair} are of different patients, by their {tag}. {_OVERRULE}")
    days = days_between(before, after)
    if days is not None and days < 0:
        raise TumorboardError(f"{pair}: the first was made after the second. Swap the two.")
    movement, doubts = _align(before, after, pair, different_patients)
    if tag:
        doubts.append(f"The studies differ in their {tag}.")

    answers = {"before": predictor.predict(before), "after": predictor.predict(after)}
    old, new = answers.values()
    assert old.grid and new.grid and old.mask is not None and new.mask is not None
    if old.missing_sequences != new.missing_sequences:
        doubts.append("The studies have different sequences, which alone can change a mask.")
    doubts += (f"{when}: {why}" for when, one in answers.items() for why in one.review_reasons)
    outlines = {
        name: (
            RegionMask(np.isin(old.mask, values[name]), old.grid, np.linalg.inv(movement)),
            RegionMask(np.isin(new.mask, values[name]), new.grid, movement),
        )
        for name in old.lesions
        if name in new.lesions
    }
    regions = {name: region_change(*both) for name, both in outlines.items()}
    return StudyComparison(
        before=old,
        after=new,
        regions=regions,
        not_assessable=old.not_assessable | new.not_assessable,
        days=days,
        movement=movement,
        review_reasons=tuple(doubts),
        picture=draw_changes((before, after), movement, outlines, regions),
    )


def _regions_of(panel: Panel) -> dict[str, tuple[int, ...]]:
    scheme = getattr(panel.task, "scheme", None)
    return scheme.regions if scheme else {}


def _align(before: Scan, after: Scan, pair: str, forced: bool) -> tuple[np.ndarray, list[str]]:
    """By a sequence that both have, if there is one."""
    shared = [name for name in after.channels if name in before.channels]
    moving, fixed = (
        scan.array[scan.channels.index(min(shared or scan.channels, key=preference))]
        for scan in (before, after)
    )
    movement, fit = HeadFinder(fixed, after.grid).search(moving, before.grid)
    if fit.failed and not forced:
        raise TumorboardError(
            f"{pair} look like different patients: their brains could not be aligned. {_OVERRULE}"
        )
    doubt = doubt_about(fit, "the earlier study to the later")
    return movement, [doubt] if doubt else []
