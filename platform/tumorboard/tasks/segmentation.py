"""A mask for each scan. Each region has its own probability, so regions may nest."""

from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from tumorboard.datasets.mask_scheme import MaskScheme
from tumorboard.datasets.tissues import Tissue
from tumorboard.errors import TumorboardError
from tumorboard.preprocess.preprocessing import Placement
from tumorboard.scans import Lesions, measure_lesions
from tumorboard.scans.each_lesion import list_lesions
from tumorboard.scans.scan import Grid, Scan
from tumorboard.tasks.cleaning import Cleaning
from tumorboard.tasks.expected_dice import PRIOR, expected_dice, mask_signs
from tumorboard.tasks.lesion_features import describe_lesion
from tumorboard.tasks.mask_decodings import MaskDecodings
from tumorboard.tasks.mask_scores import (
    UNSCORED,
    by_patient,
    case_dice,
    count_region,
    mask_scores,
    summed,
)
from tumorboard.tasks.shapes import without_small_parts
from tumorboard.tasks.task import Findings, Scores, Task

if TYPE_CHECKING:
    import torch

    from tumorboard.datasets.audit import Audit
    from tumorboard.datasets.case import Case

_NEGLIGIBLE = 0.02


class Segmentation(Task):
    dense = True
    headline = "dice_per_patient"
    further_scores = (
        *("dice_per_case", "iou_per_patient", "hd95_per_patient"),
        *("iou_over_half", "iou_over_half_without_empty"),
        *("lesion_wise_dice", "lesion_wise_hd95"),
    )
    search_losses = ("brier",)
    tolerance = 0.003
    most_disagreement = 0.5
    needs = "masks"
    sliding_window = mirror_averaging = described_by_answer = True
    member_suffix = ".mask"
    pretrained_rate = 2e-3
    quality_prior = PRIOR
    review_share = 0.14
    review_limits = (0.6, 0.75)
    likely_wrong = "The mask is likely to be poor."

    name: Literal["segment"] = "segment"
    scheme: MaskScheme
    threshold: float | tuple[float, ...] = 0.5
    """One for all the regions, or one for each."""
    least_share: float = 0.0
    """Parts of a mask that are smaller than this share of its largest part are removed."""
    cleaning: Cleaning | None = None

    @classmethod
    def learnable(cls, audit: "Audit", training: Sequence["Case"]) -> Self | None:
        if audit.mask_scheme and any(case.mask for case in training):
            return cls(scheme=audit.mask_scheme)
        return None

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self.scheme.regions)

    @property
    def columns(self) -> list[str]:
        measures = [f"{region}_{name}" for region in self.outputs for name in Lesions.model_fields]
        return ["mask", "dicom_seg", *measures]

    def has_truth(self, case: "Case") -> bool:
        return case.mask is not None or case.lesion_free

    def truth(self, case: "Case", scan: Scan, audit: "Audit") -> np.ndarray:
        """If any mask of the set has ignored voxels, a last channel marks them in every case."""
        assert audit.mask_scheme
        regions = self._values_in(audit.mask_scheme)
        if case.mask is None:
            labels = ignored = np.zeros(scan.grid.shape, bool)
        else:
            labels, ignored = case.mask_reading.read(case.mask, scan, audit.mask_scheme, case.name)
        truth = _regions_of(labels, regions)
        return np.concatenate([truth, ignored[None]]) if audit.partly_labelled else truth

    def to_prepared(self, values: np.ndarray, placement: Placement) -> np.ndarray:
        return placement.apply(values)

    def to_scan(self, values: np.ndarray, placement: Placement) -> np.ndarray:
        return placement.undo(values)

    def sampling_weights(self, amounts: np.ndarray) -> np.ndarray:
        """Scans with a lesion make up at least two thirds of those drawn."""
        has_lesion = amounts.any(1)
        ratio = 2 * (~has_lesion).sum() / max(1, has_lesion.sum())
        return np.where(has_lesion, max(1.0, ratio), 1.0)

    def loss(self, logits: "torch.Tensor", targets: "torch.Tensor") -> "torch.Tensor":
        from torch.nn.functional import binary_cross_entropy_with_logits, softplus

        probabilities, axes = logits.sigmoid(), tuple(range(2, logits.ndim))
        targets, ignored = targets[:, : logits.shape[1]], targets[:, logits.shape[1] :]
        overlap, marked = 2 * (probabilities * targets).sum(axes), targets.sum(axes)
        if ignored.numel():
            # Resizing has already scaled the targets by the share of each voxel that counts.
            weights = (1 - ignored).maximum(targets)
            probabilities = probabilities * weights
            entropy = (weights * softplus(logits) - targets * logits).sum()
            entropy = entropy / weights.sum().clamp_min(1)
        else:
            entropy = binary_cross_entropy_with_logits(logits, targets)
        total, present = probabilities.sum(axes) + marked, marked > 0
        # Dice over the batch punishes false lesions; by scan, it makes small lesions count.
        of_batch = ((overlap.sum(0) + 1) / (total.sum(0) + 1)).mean()
        by_scan = ((overlap + 1) / (total + 1) * present).sum() / present.sum().clamp_min(1)
        return entropy + 1 - (of_batch + by_scan) / 2

    def activate(self, logits: np.ndarray) -> np.ndarray:
        return 0.5 + 0.5 * np.tanh(0.5 * logits)

    def findings(self, probabilities: np.ndarray, grid: Grid) -> dict[str, Any]:
        mask = self._decode(probabilities)
        masks = _regions_of(mask, [*self.scheme.regions.values()])
        regions = dict(zip(self.outputs, masks, strict=True))
        return {
            "mask": mask,
            "region_probabilities": probabilities,
            "mask_labels": self.scheme.labels,
            "lesions": {
                name: measure_lesions(one, grid).model_dump() for name, one in regions.items()
            },
            "each_lesion": {name: list_lesions(one, grid) for name, one in regions.items()},
        }

    def pool(self, scans: Sequence[Findings]) -> dict[str, Any]:
        return {}

    def count(
        self,
        probabilities: np.ndarray,
        truth: np.ndarray,
        grid: Grid | None = None,
        distances: bool = True,
    ) -> np.ndarray:
        predicted = self.regions_found(probabilities)
        truth = truth if truth.dtype == bool else truth > 0.5
        if len(truth) > len(predicted):
            counted = ~truth[-1]
            predicted, truth = predicted & counted, truth[:-1] & counted
        pairs = zip(predicted, truth, strict=True)
        return np.array([count_region(*pair, grid, distances) for pair in pairs], float)

    def regions_found(self, probabilities: np.ndarray) -> np.ndarray:
        return _regions_of(self._decode(probabilities), [*self.scheme.regions.values()])

    def shares(self, counts: np.ndarray, patients: np.ndarray) -> np.ndarray:
        both, found, real = np.moveaxis(summed(counts[..., :3], patients), -1, 0)
        return np.stack([2 * both / (found + real).clip(1), found + real > 0])

    def by_patient(self, counts: np.ndarray, patients: np.ndarray) -> dict[str, np.ndarray]:
        return by_patient(counts, patients)

    def error(self, count: np.ndarray) -> float:
        return float((count[:, 1] + count[:, 2] - 2 * count[:, 0]).sum())

    def calibrated(self, probabilities: np.ndarray, slope: float, offset: float) -> np.ndarray:
        chances = probabilities.clip(1e-6, 1 - 1e-6)
        return self.activate(slope * np.log(chances / (1 - chances)) + offset)

    def hedged(self, probabilities: np.ndarray, share: float) -> np.ndarray:
        return probabilities

    def uncertainty(self, probabilities: np.ndarray) -> float:
        """About the share of the lesion that the model expects to have got wrong, or with none,
        the chance that it has missed one."""
        likely = probabilities[probabilities > _NEGLIGIBLE]
        wrong = np.minimum(likely, 1 - likely).sum() / (likely.sum() + _speck(probabilities))
        peak = probabilities.max()
        return float(max(wrong, min(peak, 1 - peak)))

    def difference(self, one: np.ndarray, other: np.ndarray) -> float:
        thresholds = self._thresholds_for(one)
        first, second = one > thresholds, other > thresholds
        marked = np.count_nonzero(first) + np.count_nonzero(second)
        return float(np.count_nonzero(first ^ second) / (marked + _speck(one)))

    def describe(self, probabilities: np.ndarray, thumbnail: np.ndarray) -> np.ndarray:
        return describe_lesion(probabilities, thumbnail)

    def quality(self, count: np.ndarray) -> float:
        return case_dice(count)

    def quality_signs(self, fused: np.ndarray, members: Sequence[np.ndarray]) -> np.ndarray:
        return mask_signs(fused, members, self._thresholds)

    def expected_quality(
        self,
        signs: np.ndarray,
        parameters: Sequence[float],
        qualities: np.ndarray,
        amounts: np.ndarray,
    ) -> float:
        return expected_dice(signs, parameters, qualities, amounts.sum(1) > 0)

    def with_quality(self, expected: float) -> dict[str, Any]:
        return {"expected_dice": round(expected, 3)}

    def summary(self, amounts: np.ndarray) -> str:
        return ", ".join(compress(self.outputs, amounts > 0)) or "nothing marked"

    @property
    def enhancing_outputs(self) -> list[int]:
        return [n for n, tissues in enumerate(self._tissues) if tissues == {"enhancing"}]

    def not_assessable(self, missing: Sequence[str]) -> dict[str, str]:
        """Only contrast tells the enhancing part of a core from the rest of it."""
        return {
            name: "With no T1 with contrast (t1ce), the core's parts cannot be told apart."
            for name, tissues in zip(self.outputs, self._tissues, strict=True)
            if "t1ce" in missing and tissues in ({"enhancing"}, {"non_enhancing_core"})
        }

    def assessable(self, probabilities: np.ndarray, missing: Sequence[str]) -> np.ndarray:
        if not self.not_assessable(missing):
            return probabilities
        # What seems to enhance is still part of the core.
        merged, enhancing = probabilities.copy(), self.enhancing_outputs
        uptake, merged[enhancing] = merged[enhancing].sum(0), 0
        for region, tissues in zip(merged, self._tissues, strict=True):
            if "non_enhancing_core" in tissues:
                (np.maximum if "enhancing" in tissues else np.add)(region, uptake, out=region)
        return merged.clip(0, 1)

    def qualified(self, findings: dict[str, Any], missing: Sequence[str]) -> dict[str, Any]:
        if not (untold := self.not_assessable(missing)):
            return findings
        measured = {
            field: {name: one for name, one in findings[field].items() if name not in untold}
            for field in ("lesions", "each_lesion")
        }
        labels = {
            value: "tumour_core" if tissue == "non_enhancing_core" else self.scheme.labels[value]
            for value, tissue in self.scheme.tissues.items()
            if tissue != "enhancing"
        }
        qualified = {"mask_labels": labels or self.scheme.labels, "not_assessable": untold}
        return findings | measured | qualified

    def assessable_count(self, count: np.ndarray, missing: Sequence[str]) -> np.ndarray:
        untold = np.isin(self.outputs, [*self.not_assessable(missing)])
        return np.where(untold[:, None], UNSCORED, count)

    def cleaned(self, probabilities: np.ndarray) -> np.ndarray:
        if not self.cleaning:
            return probabilities
        return self.cleaning.apply(probabilities, self.label_sets, self._thresholds)

    def contradictions(self, findings: Findings) -> list[str]:
        """A volume of 0 mL must not pass in silence where it is the clean-up that made it so."""
        if not self.cleaning or findings.region_probabilities is None:
            return []
        return [
            f"A trace of {name} was found, too small or faint to be marked."
            for name, chances, threshold in zip(
                self.outputs, findings.region_probabilities, self._thresholds, strict=True
            )
            if name in findings.lesions
            and not findings.lesions[name]["count"]
            and chances.max() > 0.9 * threshold
        ]

    def patient_losses(self, counts: np.ndarray, patients: np.ndarray) -> np.ndarray:
        """Dice barely notices a stray speck or a small lesion that was removed."""
        by_lesion = summed(np.nan_to_num(1 - counts[..., 4]), patients).sum(1)
        cases = np.unique(patients, return_counts=True)[1]
        return super().patient_losses(counts, patients) + by_lesion / cases

    def decodings(self, spacing: Sequence[float] | None) -> list[Self]:
        if spacing:
            cleanings = [Cleaning.of(self.label_sets, spacing, one) for one in (1, 0.25, 0, 3)]
            # On other hospitals' scans a tumour is marked too small, which validation cannot see.
            thresholds = (0.35, 0.5, 0.2, 0.65) if self.scheme.nested else (0.5, 0.35, 0.65, 0.2)
            return [
                self.model_copy(update={"threshold": threshold, "cleaning": cleaning})
                for cleaning in cleanings
                for threshold in thresholds
            ]
        return [
            self.model_copy(update={"threshold": threshold, "least_share": share})
            for share in (0.0, 0.1)
            for threshold in (0.5, 0.35, 0.65, 0.2, 0.1)
        ]

    def decoding_search(self, spacing: Sequence[float] | None) -> MaskDecodings:
        return MaskDecodings(self.decodings(spacing)[0], spacing)

    def scores(self, counts: np.ndarray, patients: np.ndarray) -> Scores:
        return mask_scores(self.outputs, counts, patients)

    @property
    def label_sets(self) -> list[set[int]]:
        return [set(values) for values in self.scheme.regions.values()]

    @property
    def _tissues(self) -> list[set[Tissue | None]]:
        tissues = self.scheme.tissues
        return [{tissues[value] for value in values} for values in self.label_sets]

    @property
    def _thresholds(self) -> np.ndarray:
        return np.full(len(self.scheme.regions), self.threshold, np.float32)

    def _thresholds_for(self, probabilities: np.ndarray) -> np.ndarray:
        return self._thresholds.reshape(-1, *[1] * (probabilities.ndim - 1))

    def _decode(self, probabilities: np.ndarray) -> np.ndarray:
        regions, thresholds = self.label_sets, self._thresholds_for(probabilities)
        mask = np.zeros(probabilities.shape[1:], self.scheme.dtype)
        if self.scheme.nested:
            for outer, inner, chance, threshold in zip(
                regions, [*regions[1:], set()], probabilities, thresholds, strict=True
            ):
                mask[chance > threshold] = min(outer - inner)
        elif self.scheme.overlapping:
            # The label whose regions are, taken together, the furthest above their thresholds.
            inside = (probabilities > thresholds).any(0)
            values = np.array([0, *self.scheme.labels], mask.dtype)
            belongs = np.array([[value in region for region in regions] for value in values])
            above = probabilities[:, inside] - self._thresholds[:, None]
            mask[inside] = values[(belongs @ above).argmax(0)]
        else:
            # Summed, so that no gap opens where two labels meet and share the probability.
            scaled = probabilities / thresholds
            inside = scaled.sum(0) > 1
            values = np.array([min(region) for region in regions], mask.dtype)
            mask[inside] = values[scaled[:, inside].argmax(0)]
        return without_small_parts(mask, self.least_share) if self.least_share else mask

    def _values_in(self, scheme: MaskScheme) -> list[tuple[int, ...]]:
        """The label values that make up each of this task's regions in a data set's scheme."""
        if regions := self.scheme.regions_in(scheme):
            return regions
        raise TumorboardError(
            f"The masks hold {', '.join(scheme.regions)}, and the model finds "
            f"{', '.join(self.outputs)}. Use masks with the model's labels, or name their scheme "
            "with --set reading.label_scheme=NAME."
        )


def _regions_of(labels: np.ndarray, regions: Sequence[tuple[int, ...]]) -> np.ndarray:
    masks = np.zeros((len(regions), *labels.shape), bool)
    for mask, values in zip(masks, regions, strict=True):
        for value in values:
            mask |= labels == value
    return masks


def _speck(probabilities: np.ndarray) -> float:
    """A size below which a region counts as next to nothing."""
    return 1e-3 * probabilities[0].size
