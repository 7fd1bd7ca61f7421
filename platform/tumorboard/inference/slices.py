"""Running a model of pictures through a volume, one slice at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tumorboard.errors import ScanError, TumorboardError, did_you_mean
from tumorboard.inference.prediction import Prediction
from tumorboard.scans.geometry import as_stored
from tumorboard.scans.midline import find_midline
from tumorboard.scans.planes import PLANES, axis_across, cut, slice_index
from tumorboard.scans.scan import Scan
from tumorboard.workers import ordered_map

if TYPE_CHECKING:
    from tumorboard.inference.predictor import Predictor

ALWAYS_A_LESION = (
    "Every slice that the model learned from has a lesion, so it may draw one where there is none."
)


def plane_of(slices: bool | str | None, dimensions: int) -> str | None:
    """The plane that the `slices` option asks of a model with so many dimensions."""
    if not slices:
        return None
    if dimensions != 2:
        raise TumorboardError("This model takes whole volumes. Leave out the `slices` option.")
    if slices is not True and slices not in PLANES:
        raise TumorboardError(f"'{slices}' is no plane. {did_you_mean(str(slices), PLANES)}")
    return "axial" if slices is True else slices


def predict_slices(
    predictor: "Predictor", scan: Scan, plane: str, all_members: bool = False, explain: bool = False
) -> Prediction:
    """One answer on the volume's grid."""

    def answer(picture: Scan) -> Prediction:
        return predictor.predict(picture, all_members=all_members, explain=explain)

    axis = axis_across(plane, scan.grid)
    pictures = dict(_pictures(scan, axis))
    if not pictures:
        raise ScanError(f"{scan.name}: each of its {plane} slices is blank. Check the export.")
    answers, maps = {}, dict[str, np.ndarray]()
    results = ordered_map(answer, pictures.values(), predictor.scans_at_once)
    for number, one in zip(pictures, results, strict=True):
        for name, values in _maps(one).items():
            if name not in maps:
                maps[name] = np.zeros((len(values), *scan.grid.shape), np.float32)
            for whole, part in zip(maps[name], values, strict=True):
                whole[slice_index(axis, number)] = as_stored(part, pictures[number].grid)[0]
        answers[number] = replace(
            one, mask=None, region_probabilities=None, grad_cam=None, preview=None
        )

    first = next(iter(answers.values()))
    grid = replace(scan.grid, midline=find_midline(scan.array[0], scan.grid))
    findings: dict[str, Any] = {}
    always_a_lesion = False
    for task in (panel.task for panel in predictor.panels if panel.task.dense):
        findings |= task.qualified(task.findings(maps["regions"], grid), first.missing_sequences)
        knowledge = predictor.router.knowledge.get(task.name)
        always_a_lesion |= bool(knowledge and knowledge.amounts.any(1).all())
    deciding = _deciding(answers, findings.get("mask"), axis)
    pooled = predictor.pool(deciding, scan.name)
    counts = Counter(why for one in deciding for why in one.review_reasons)
    reasons = (f"On {count} of its slices: {why}" for why, count in counts.items())
    return replace(
        pooled,
        **findings,
        review_reasons=(*reasons, *[ALWAYS_A_LESION] * always_a_lesion),
        notes=(*pooled.notes, f"It was answered from {len(answers)} {plane} slices, one by one."),
        nearest=deciding[len(deciding) // 2].nearest,
        grad_cam=maps["grad_cam"][0] if "grad_cam" in maps else None,
        calibrate_regions=first.calibrate_regions,
        grid=grid,
        reference=first.reference,
        missing_sequences=first.missing_sequences,
        chosen_series=first.chosen_series,
        repairs=scan.repairs,
    )


def _pictures(scan: Scan, axis: int) -> Iterator[tuple[int, Scan]]:
    """Each slice that is not blank, with its number."""
    for number in range(scan.grid.shape[axis]):
        array, grid = cut(scan.array, scan.grid, axis, number)
        if any(channel.min() < channel.max() for channel in array):
            yield number, replace(scan, array=array, grid=grid)


def _maps(answer: Prediction) -> dict[str, np.ndarray]:
    """Each as (channels, rows, columns)."""
    heat = None if answer.grad_cam is None else answer.grad_cam[None]
    maps = {"regions": answer.region_probabilities, "grad_cam": heat}
    return {name: values for name, values in maps.items() if values is not None}


def _deciding(
    answers: dict[int, Prediction], mask: np.ndarray | None, axis: int
) -> list[Prediction]:
    """The slices that give the class and the reasons for review: those with a lesion, if any.

    Otherwise the few unfamiliar ones are left out, as the top of any head is among them.
    """
    marked = [
        one for n, one in answers.items() if mask is not None and mask[slice_index(axis, n)].any()
    ]
    familiar = [one for one in answers.values() if not one.unfamiliar]
    return marked or (familiar if 2 * len(familiar) > len(answers) else list(answers.values()))
