"""The report on masks."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tumorboard.datasets.audited import AuditedCase
from tumorboard.datasets.case import Case
from tumorboard.tasks.exhibits import Exhibit
from tumorboard.tasks.intervals import headline
from tumorboard.tasks.reporting.reporter import Measure, Regions, Reporter, patient_sums
from tumorboard.tasks.segmentation import Segmentation
from tumorboard.tasks.segmentation_exhibits import mask_exhibits
from tumorboard.tasks.task import Findings

FAILING_DICE = 0.5
_BOTH, _FOUND, _REAL, _HD95, _LESION_DICE, _LESION_HD95 = range(6)
_FEWEST_TO_COMPARE_SIZES = 6
_NOTABLE_GAP = 0.05
_MOST_REGIONS_NAMED = 4


class MaskReporter(Reporter[Segmentation]):
    title = "Masks"
    failure = f"a Dice under {FAILING_DICE}"

    def measures(self, counts: np.ndarray, patients: np.ndarray, unit: str) -> Iterator[Measure]:
        regions, dice = self.task.outputs, self.task.shares(counts, patients)
        meaning = (
            "How much the predicted and the true mask overlap, from 0 (not at all) to 1 (exactly). "
            f"Higher is better. It is the mean over {unit}s"
        )
        if len(regions) == 1:
            yield Measure(f"Dice per {unit}", f"{meaning}.", dice, regions[0])
        else:
            meaning += f", and then over the {len(regions)} regions below."
            yield Measure(f"Dice per {unit}", meaning, dice)
            for place, name in enumerate(regions):
                yield Measure(f"Dice: {name}", self._parts_of(name), dice[..., [place]], name)

        by_patient = self.task.by_patient(counts, patients)
        yield Measure(
            "Lesion-wise Dice",
            "Dice for each lesion, as in BraTS 2023. A missed lesion or a stray speck scores 0, "
            "however small. Higher is better.",
            patient_sums(_as_shares(counts[..., _LESION_DICE]), patients),
            compared=True,
        )
        yield Measure(
            "HD95",
            "The distance between the two outlines, without the worst 5%: in mm, or in pixels "
            "where scans give no spacing. Lower is better; 0 is perfect.",
            _as_shares(by_patient["HD95"]),
        )
        yield Measure(
            "Lesion-wise HD95",
            "HD95 for each lesion. A missed lesion or a stray speck counts as 374 mm. "
            "Lower is better.",
            patient_sums(_as_shares(counts[..., _LESION_HD95]), patients),
        )
        meaning = "The overlap as a share of both masks together, from 0 to 1. Higher is better."
        yield Measure("IoU", meaning, _as_shares(by_patient["IoU"]))

    def weaknesses(self, counts: np.ndarray, patients: np.ndarray, unit: str) -> Iterator[str]:
        regions, shares = self.task.outputs, self.task.shares(counts, patients)
        scored = np.flatnonzero(shares[1].any(0))
        ranked = sorted((float(headline(shares[..., [n]])), n) for n in scored)
        if len(ranked) > 1:
            (low, worst), (high, best) = ranked[0], ranked[-1]
            yield (
                f"The weakest region is {regions[worst]}, with a Dice of {low:.3f}. The strongest "
                f"is {regions[best]}, with {high:.3f}."
            )
        for _, place in ranked[:_MOST_REGIONS_NAMED]:
            dice = shares[0, shares[1, :, place] > 0, place]
            if poor := np.count_nonzero(dice < FAILING_DICE):
                yield (
                    f"The Dice of {regions[place]} is under {FAILING_DICE} in {poor} of "
                    f"{len(dice)} {unit}s, and the lowest is {dice.min():.3f}."
                )
            found, real = (counts[:, place, column] > 0 for column in (_FOUND, _REAL))
            if missed := np.count_nonzero(real & ~found):
                yield f"It drew no {regions[place]} in {missed} of {real.sum()} scans with some."
            if false := np.count_nonzero(found & ~real):
                yield f"It drew {regions[place]} in {false} of {np.sum(~real)} scans with none."
        yield from self._by_size(counts)

    def exhibits(self, counts: np.ndarray, patients: np.ndarray, unit: str) -> Iterator[Exhibit]:
        measured = self.task.by_patient(counts, patients)
        shown = {name: measured[name] for name in ("Dice", "HD95")}
        return mask_exhibits(self.task.outputs, shown, patients, unit)

    def failed(self, count: np.ndarray) -> bool:
        return (dice := self.score(count[None])) is not None and dice < FAILING_DICE

    def caption(self, counts: np.ndarray, shown: int, case: Case, unit: str) -> str | None:
        if (score := self.score(counts)) is None or score == 1:
            return None
        text = f"Dice {score:.3f}"
        if len(self.task.outputs) > 1:
            each = zip(self.task.outputs, self._dice(counts), strict=True)
            text += f" ({', '.join(f'{name} {one:.2f}' for name, one in each if one is not None)})"
        if len(counts) > 1:
            own = self.score(counts[[shown]])
            text += f" over this {unit}'s {len(counts)} scans, and {own:.3f} on this one"
        return f"{text}."

    def rows(self, count: np.ndarray, audited: AuditedCase) -> list[dict[str, Any]]:
        voxel = math.prod(audited.spacing) if audited.spacing else math.nan
        size, scale = (
            ("volume_ml", voxel / 1000) if len(audited.shape) == 3 else ("area_mm2", voxel)
        )
        return [
            {
                "region": name,
                "dice": dice,
                "lesion_wise_dice": own[_LESION_DICE],
                "hd95": own[_HD95],
                f"true_{size}": own[_REAL] * scale,
                f"predicted_{size}": own[_FOUND] * scale,
                "true_voxels": int(own[_REAL]),
                "predicted_voxels": int(own[_FOUND]),
            }
            for name, dice, own in zip(
                self.task.outputs, self._dice(count[None]), count.tolist(), strict=True
            )
        ]

    def regions(self, answer: Findings, truth: np.ndarray) -> Regions:
        assert answer.mask is not None
        names, values = self.task.outputs, self.task.scheme.regions
        kept = [place for place, name in enumerate(names) if name not in answer.not_assessable]
        predicted = np.array([np.isin(answer.mask, values[name], kind="sort") for name in names])
        counted = ~truth[-1] if len(truth) > len(names) else True
        return Regions([names[n] for n in kept], predicted[kept] & counted, truth[kept] & counted)

    def _dice(self, counts: np.ndarray) -> list[float | None]:
        """For each region, over all these cases."""
        above, below = self.task.shares(counts, np.zeros(len(counts), int))[:, 0].tolist()
        return [dice if scored else None for dice, scored in zip(above, below, strict=True)]

    def _parts_of(self, region: str) -> str:
        scheme = self.task.scheme
        labels = [scheme.labels[value] for value in scheme.regions[region]]
        return f"This region alone{': ' + ' + '.join(labels) if len(labels) > 1 else ''}."

    def _by_size(self, counts: np.ndarray) -> Iterator[str]:
        sizes = counts[..., _REAL].max(1)
        marked = [place for place in sizes.argsort(kind="stable") if sizes[place]]
        if len(marked) >= _FEWEST_TO_COMPARE_SIZES:
            dice, third = [self.score(counts[[place]]) or 0.0 for place in marked], len(marked) // 3
            small, rest = np.mean(dice[:third]), np.mean(dice[third:])
            if rest - small > _NOTABLE_GAP:
                yield (
                    f"Small lesions are harder: the third of scans with the smallest have a Dice "
                    f"of {small:.3f}, and the others {rest:.3f}."
                )


def _as_shares(values: np.ndarray) -> np.ndarray:
    """For a mean that leaves out NaN."""
    return np.stack([np.nan_to_num(values), np.isfinite(values)])
