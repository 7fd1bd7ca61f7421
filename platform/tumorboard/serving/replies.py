"""What goes back to a client."""

import base64
import logging
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import PurePath
from typing import Any, TypeVar

import numpy as np

from tumorboard.bundles.manifest import Manifest
from tumorboard.errors import LimitError, ScanError, TumorboardError
from tumorboard.inference.prediction import Prediction
from tumorboard.inference.result_files import REPORT
from tumorboard.reports.pictures import data_url, heat_files, heat_maps
from tumorboard.scans import Found
from tumorboard.scans.each_lesion import Lesion
from tumorboard.scans.files import is_junk
from tumorboard.scans.geometry import placement
from tumorboard.scans.mask_files import RTSTRUCT, SEG
from tumorboard.serving import limits
from tumorboard.serving.view import ScanView, as_nifti

Result = TypeVar("Result")
Reply = dict[str, Any]
_NIFTI = ".nii.gz"
_FORMATS = {".png": "png", ".tif": "tiff", _NIFTI: "nifti"}
_DICOM_FIELDS = {SEG: "dicom_seg", REPORT: "dicom_report", RTSTRUCT: "rtstruct"}
log = logging.getLogger("ray.serve")


@dataclass(frozen=True)
class ErrorReply:
    """Returned between stages, not raised: Ray logs exceptions, and these name users' files."""

    status: int
    cause: str
    input: str = ""
    skipped: bool = False
    """The file was passed over, and not taken for a scan."""


def or_error(stage: Callable[[], Result], name: str = "") -> Result | ErrorReply:
    try:
        return stage()
    except Exception as error:
        return error_reply(error, name)


def error_reply(error: Exception, name: str = "") -> ErrorReply:
    if isinstance(error, ScanError):
        return ErrorReply(413 if isinstance(error, LimitError) else 422, str(error), name)
    if isinstance(error, TumorboardError | OSError | MemoryError):
        log.error("The model or the machine is not fit to answer: %s", type(error).__name__)
        return ErrorReply(503, "The server cannot answer just now. Try again shortly.", name)
    # Where it happened, but not the message, which may quote a header.
    log.error("%s in\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return ErrorReply(500, f"The server failed on this scan ({type(error).__name__}).", name)


def skipped_replies(found: Found) -> list[ErrorReply]:
    """For each file of a zip that was passed over, but not for hidden files and the like."""
    causes = dict.fromkeys(found.skipped, "it is not a scan, or not one that the model takes.")
    causes |= {mask.name: "it is a mask, by its name or its kind." for mask in found.masks}
    return [
        ErrorReply(422, f"{name}: {cause}", name, skipped=True)
        for name, cause in causes.items()
        if not is_junk(PurePath(name).name)
    ]


def answers_of(version: str, outcomes: Iterable[Reply | ErrorReply]) -> Reply:
    answers: Reply = {"version": version, "results": [], "skipped": []}
    for one in outcomes:
        if isinstance(one, ErrorReply):
            key = "skipped" if one.skipped else "results"
            answers[key].append({"input": one.input, "cause": one.cause})
        else:
            answers["results"].append(one)
    return answers


def reply_for(prediction: Prediction, view: ScanView | None, rtstruct: bool = False) -> Reply:
    """`view` is the scan to show, if an explanation was asked for."""
    reply: Reply = {
        "input": prediction.input,
        "version": prediction.version,
        "label": prediction.label,
        "probabilities": prediction.probabilities,
        "members": prediction.members,
        "uncertainty": prediction.uncertainty,
        "unfamiliar": prediction.unfamiliar,
        "needs_review": prediction.needs_review,
        "review_reasons": prediction.review_reasons,
        "notes": prediction.notes,
        "repairs": prediction.repairs,
        "reference": prediction.reference,
        "chosen_series": [asdict(choice) for choice in prediction.chosen_series],
        "missing_sequences": prediction.missing_sequences,
        "not_assessable": prediction.not_assessable,
        "expected_dice": prediction.expected_dice,
    }
    files, seg_problem = prediction.result_files(rtstruct)
    if seg_problem:
        reply["dicom_seg_problem"] = seg_problem
    for suffix, content in files.items():
        if suffix in _DICOM_FIELDS:
            reply[_DICOM_FIELDS[suffix]] = encoded_file(suffix, content)
        elif "mask" not in reply:
            reply["mask"] = encoded_file(suffix, content) | {"labels": prediction.mask_labels}
            reply["lesions"] = prediction.lesions
            reply["each_lesion"] = lesion_lists(prediction.each_lesion)
    if view is not None:
        reply["explanation"] = {
            "nearest": [
                {
                    "label": case.label,
                    "distance": case.distance,
                    "picture": None if case.picture is None else data_url(case.picture),
                }
                for case in prediction.nearest
            ],
            "maps": {name: encoded_file(*file) for name, file in heat_files(prediction).items()},
            "view": _view(view, prediction),
        }
    return reply


def _view(view: ScanView, prediction: Prediction) -> Reply:
    grid = prediction.grid
    assert grid

    def on_grid(values: np.ndarray) -> Reply:
        return encoded_file(_NIFTI, as_nifti(values, grid))

    return {
        "channels": [
            {"name": one.name, "window": one.window, "file": encoded_file(_NIFTI, one.nifti)}
            for one in view.channels
        ],
        "picture": view.picture and encoded_file(*view.picture),
        "mask": None if prediction.mask is None else on_grid(prediction.mask),
        "maps": {
            name: on_grid((255 * heat).round().astype(np.uint8))
            for name, heat in heat_maps(prediction).items()
        },
        "oriented": placement(grid)[1] is not None,
        "in_pixels": grid.spacing is None,
        "midline": grid.midline,
    }


def encoded_file(suffix: str, content: bytes) -> Reply:
    kind = "dicom" if suffix in _DICOM_FIELDS else _FORMATS[suffix]
    return {"format": kind, "base64": base64.b64encode(content).decode()}


def lesion_lists(by_region: Mapping[str, Iterable[Lesion]]) -> Reply:
    return {name: [one.model_dump() for one in lesions] for name, lesions in by_region.items()}


def information_on(manifest: Manifest) -> Reply:
    tasks = [
        {
            "task": panel.task.name,
            "outputs": panel.task.outputs,
            "dimensions": panel.preprocessing.dimensions,
            "channels": panel.preprocessing.channels.names,
            "any_subset": panel.preprocessing.channels.optional,
            "members": {
                member.name: weight
                for member, weight in zip(panel.members, panel.routing.weights, strict=True)
            },
            "first_wave": panel.first_wave,
            "test_scores": manifest.results[panel.task.name][-1].test,
            "notes": panel.task.notes(),
            "scheme": panel.task.model_dump(mode="json").get("scheme"),
        }
        for panel in manifest.panels
    ]
    return {
        "version": manifest.version,
        "tasks": tasks,
        "by_patient": manifest.data.by_patient,
        "max_upload_bytes": limits.MAX_UPLOAD_BYTES,
        "max_scans": limits.MAX_SCANS,
    }
