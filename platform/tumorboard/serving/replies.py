"""What goes back to a client."""

import base64
import logging
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from tumorboard.errors import LimitError, TumorboardError
from tumorboard.inference.prediction import Prediction

Result = TypeVar("Result")
_FORMATS = {".png": "png", ".nii.gz": "nifti"}
_DICOM_SEG = ".seg.dcm"


@dataclass(frozen=True)
class Refusal:
    """Returned between stages, not raised: Ray logs exceptions, and these name users' files."""

    status: int
    cause: str


def or_refusal(stage: Callable[[], Result]) -> Result | Refusal:
    try:
        return stage()
    except TumorboardError as error:
        return Refusal(413 if isinstance(error, LimitError) else 422, str(error))
    except Exception as error:
        # Where it happened, but not the message, which may quote a header.
        where = "".join(traceback.format_tb(error.__traceback__))
        logging.getLogger("ray.serve").error("%s in\n%s", type(error).__name__, where)
        return Refusal(500, f"The server failed on this scan ({type(error).__name__}).")


def reply_for(prediction: Prediction) -> dict[str, Any]:
    reply: dict[str, Any] = {
        "version": prediction.version,
        "label": prediction.label,
        "probabilities": prediction.probabilities,
        "members": prediction.members,
        "repairs": prediction.repairs,
    }
    if files := prediction.mask_files():
        encoded = {suffix: base64.b64encode(content).decode() for suffix, content in files.items()}
        primary = next(iter(encoded))
        reply["mask"] = {
            "format": _FORMATS[primary],
            "base64": encoded[primary],
            "labels": prediction.mask_labels,
        }
        reply["lesions"] = prediction.lesions
        if _DICOM_SEG in encoded:
            reply["dicom_seg"] = {"format": "dicom", "base64": encoded[_DICOM_SEG]}
    return reply
