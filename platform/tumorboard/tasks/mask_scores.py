"""A mask's scores. A case's counts have a row for each region: the voxels in both masks, in the
predicted and in the true; HD95; and in a volume, the lesion-wise Dice and HD95."""

from collections.abc import Sequence

import numpy as np

from tumorboard.scans.scan import Grid
from tumorboard.tasks.lesion_wise import score_lesions
from tumorboard.tasks.shapes import hausdorff_95
from tumorboard.tasks.task import Scores

UNSCORED = (0, 0, 0, np.nan, np.nan, np.nan)
_IOU_THRESHOLDS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def count_region(
    found: np.ndarray, real: np.ndarray, grid: Grid | None, distances: bool
) -> list[float]:
    return [
        *(int(np.count_nonzero(voxels)) for voxels in (found & real, found, real)),
        hausdorff_95(found, real, grid.spacing) if grid and distances else np.nan,
        *_lesion_wise(found, real, grid, distances),
    ]


def case_dice(count: np.ndarray) -> float:
    """The mean over the regions that either mask has, and 1 if both are empty."""
    dice = _mean(_mean_dice(count[None, :, :3]))
    return 1.0 if dice is None else dice


def by_patient(counts: np.ndarray, patients: np.ndarray) -> dict[str, np.ndarray]:
    """(patients, regions) arrays, NaN where there is nothing to measure."""
    both, found, real = np.moveaxis(summed(counts[..., :3], patients), -1, 0)
    distances = counts[..., 3]
    with np.errstate(invalid="ignore"):
        return {
            "Dice": 2 * both / (found + real),
            "IoU": both / (found + real - both),
            "HD95": summed(np.nan_to_num(distances), patients)
            / summed(np.isfinite(distances), patients),
        }


def mask_scores(regions: Sequence[str], counts: np.ndarray, patients: np.ndarray) -> Scores:
    def named(values: Sequence[float | None]) -> dict[str, float | None]:
        return dict(zip(regions, values, strict=True))

    measured = {
        name: [_mean(column[np.isfinite(column)].tolist()) for column in values.T]
        for name, values in by_patient(counts, patients).items()
    }
    lesion_wise = {
        name: [_mean(column[np.isfinite(column)].tolist()) for column in counts[..., place].T]
        for name, place in (("dice", 4), ("hd95", 5))
    }
    by_region, counts = measured["Dice"], counts[..., :3]
    found, real = counts[:, :, 1] > 0, counts[:, :, 2] > 0
    false, missed = found & ~real, ~found & real
    both, either = (
        counts[:, :, 0].sum(1),
        counts[:, :, 1:].sum((1, 2)) - counts[:, :, 0].sum(1),
    )
    iou = np.divide(both, either, out=np.ones(len(both)), where=either > 0)
    above, above_with_lesion = (
        {f"{limit:g}": _mean((cases > limit).tolist()) for limit in _IOU_THRESHOLDS}
        for cases in (iou, iou[real.any(1)])
    )
    return {
        "dice_per_patient": _mean(by_region),
        "dice_per_case": _mean(_mean_dice(counts)),
        "iou_per_patient": _mean(measured["IoU"]),
        "hd95_per_patient": _mean(measured["HD95"]),
        "dice_per_patient_by_region": named(by_region),
        "lesion_wise_dice": _mean(lesion_wise["dice"]),
        "lesion_wise_hd95": _mean(lesion_wise["hd95"]),
        "lesion_wise_dice_by_region": named(lesion_wise["dice"]),
        "iou_over_half": above["0.5"],
        "iou_over_half_without_empty": above_with_lesion["0.5"],
        "iou_over": above,
        "iou_over_without_empty": above_with_lesion,
        "cases_rightly_empty": int((~found & ~real).all(1).sum()),
        "cases_with_false_lesion": int(false.any(1).sum()),
        "cases_with_missed_lesion": int(missed.any(1).sum()),
        "cases_with_false_lesion_by_region": named(false.sum(0).tolist()),
        "cases_with_missed_lesion_by_region": named(missed.sum(0).tolist()),
    }


def _lesion_wise(
    found: np.ndarray, real: np.ndarray, grid: Grid | None, distances: bool
) -> tuple[float, float]:
    if not grid or found.ndim != 3:
        return np.nan, np.nan
    scores = score_lesions(found, real, grid.spacing, distances=distances)
    return scores.dice, np.nan if scores.hd95 is None else scores.hd95


def summed(values: np.ndarray, patients: np.ndarray) -> np.ndarray:
    numbers = np.unique(patients, return_inverse=True)[1]
    totals = np.zeros((numbers.max() + 1, *values.shape[1:]))
    np.add.at(totals, numbers, values)
    return totals


def _mean_dice(counts: np.ndarray) -> list[float | None]:
    """For each region, over the rows where either mask has it."""
    return [
        _mean([2 * both / (found + real) for both, found, real in region.tolist() if found + real])
        for region in counts.swapaxes(0, 1)
    ]


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
