"""An answer as files: its mask and, for DICOM, the objects that go back to a PACS."""

import hashlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from tumorboard.keys import key_of
from tumorboard.scans.failures import in_brief
from tumorboard.scans.formats.dicom_header import DicomHeader
from tumorboard.scans.mask_files import SEG, EncodedMask, encoded_mask
from tumorboard.scans.provenance import Provenance
from tumorboard.scans.scan import Grid

if TYPE_CHECKING:
    from tumorboard.inference.prediction import Prediction

REPORT = ".sr.dcm"


def result_files(prediction: "Prediction", rtstruct: bool = False) -> EncodedMask:
    """Content by suffix, the mask first, and the reason if a DICOM file could not be made."""
    grid, mask, labels = prediction.grid, prediction.mask, prediction.mask_labels
    if grid is None or not isinstance(grid.header, DicomHeader):
        return prediction.encoded_mask()
    provenance = _provenance(prediction, grid.header)
    files, problem = EncodedMask({})
    if mask is not None and labels is not None:
        files, problem = encoded_mask(mask, grid, labels, provenance, rtstruct)
    try:
        from tumorboard.scans.formats import dicom_report

        content = dicom_report.ReportContent(
            list(_comments(prediction)),
            prediction.lesions,
            prediction.each_lesion,
            _segment_sizes(prediction, grid),
        )
        files[REPORT] = dicom_report.encode(content, grid, files.get(SEG), provenance)
    except Exception as error:
        problem = problem or f"No DICOM report was written: {in_brief(error)}"
    return EncodedMask(files, problem)


def _provenance(prediction: "Prediction", header: DicomHeader) -> Provenance:
    images = sorted(str(instance.get("SOPInstanceUID")) for instance in header.instances)
    series = [(one.sequence, one.uid) for one in prediction.chosen_series if one.uid]
    mask = b"" if prediction.mask is None else prediction.mask.tobytes()
    return Provenance(
        prediction.version,
        key_of(str(header.instances[0].get("StudyInstanceUID")), images, series),
        key_of(hashlib.sha256(mask).hexdigest(), list(_comments(prediction))),
        prediction.needs_review,
    )


def _comments(prediction: "Prediction") -> Iterator[str]:
    yield f"For research only. Made by Tumorboard's model {prediction.version}, and not checked."
    yield from (f"Needs review. {reason}" for reason in prediction.review_reasons)
    if prediction.label is not None and prediction.probabilities:
        chance = prediction.probabilities[prediction.label]
        yield f"Class: {prediction.label}, with a probability of {chance:.2f}."
    if prediction.missing_sequences:
        yield f"Missing sequences: {', '.join(prediction.missing_sequences)}."
    yield from (f"{name}: not assessable. {why}" for name, why in prediction.not_assessable.items())
    if prediction.expected_dice is not None:
        yield f"Expected Dice: {prediction.expected_dice:.2f}."
    yield from map(str, prediction.chosen_series)
    yield from (*prediction.repairs, *prediction.notes)


def _segment_sizes(prediction: "Prediction", grid: Grid) -> dict[int, dict[str, float]]:
    """Of the segments that are not empty."""
    if prediction.mask is None or grid.spacing is None:
        return {}
    key, scale = ("volume_ml", 1e-3) if len(grid.shape) == 3 else ("area_mm2", 1)
    values = sorted(filter(None, prediction.mask_labels or ()))
    return {
        number: {key: voxels * math.prod(grid.spacing) * scale}
        for number, value in enumerate(values, 1)
        if (voxels := int(np.count_nonzero(prediction.mask == value)))
    }
