"""What goes back to a client."""

import base64
import logging
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tumorboard.bundles.manifest import Manifest
from tumorboard.errors import LimitError, ScanError, TumorboardError
from tumorboard.inference.prediction import Prediction
from tumorboard.reports.pictures import data_url, heat_files, layers

Result = TypeVar("Result")
Reply = dict[str, Any]
_FORMATS = {".png": "png", ".nii.gz": "nifti", ".seg.dcm": "dicom"}
_DICOM_SEG = ".seg.dcm"
log = logging.getLogger("ray.serve")


@dataclass(frozen=True)
class ErrorReply:
    """Returned between stages, not raised: Ray logs exceptions, and these name users' files."""

    status: int
    cause: str
    input: str = ""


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


def reply_for(prediction: Prediction, grey: np.ndarray | None) -> Reply:
    """`grey` is the scan to show, if an explanation was asked for."""
    reply: Reply = {
        "input": prediction.input,
        "version": prediction.version,
        "label": prediction.label,
        "probabilities": prediction.probabilities,
        "members": prediction.members,
        "uncertainty": prediction.uncertainty,
        "needs_review": prediction.needs_review,
        "review_reasons": prediction.review_reasons,
        "notes": prediction.notes,
        "repairs": prediction.repairs,
    }
    files, seg_problem = prediction.encoded_mask()
    if seg_problem:
        reply["dicom_seg_problem"] = seg_problem
    if files:
        reply["mask"] = _encoded(*next(iter(files.items()))) | {"labels": prediction.mask_labels}
        reply["lesions"] = prediction.lesions
        if _DICOM_SEG in files:
            reply["dicom_seg"] = _encoded(_DICOM_SEG, files[_DICOM_SEG])
    if grey is not None:
        reply["explanation"] = {
            "nearest": [
                {
                    "label": case.label,
                    "distance": case.distance,
                    "picture": None if case.picture is None else data_url(case.picture),
                }
                for case in prediction.nearest
            ],
            "maps": {name: _encoded(*file) for name, file in heat_files(prediction).items()},
            "view": layers(grey, prediction),
        }
    return reply


def _encoded(suffix: str, content: bytes) -> Reply:
    return {"format": _FORMATS[suffix], "base64": base64.b64encode(content).decode()}


def information_on(manifest: Manifest) -> Reply:
    tasks = [
        {
            "task": panel.task.name,
            "outputs": panel.task.outputs,
            "dimensions": panel.preprocessing.dimensions,
            "channels": panel.preprocessing.channels.names,
            "members": {
                member.name: weight
                for member, weight in zip(panel.members, panel.routing.weights, strict=True)
            },
            "first_wave": panel.first_wave,
            "test_scores": manifest.results[panel.task.name][-1].test,
            "notes": panel.task.notes(),
        }
        for panel in manifest.panels
    ]
    return {"version": manifest.version, "tasks": tasks, "by_patient": manifest.data.by_patient}
