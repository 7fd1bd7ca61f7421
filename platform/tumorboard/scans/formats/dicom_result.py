"""What the SEG, the report and the RTSTRUCT have in common."""

import io
import re
from importlib.metadata import version
from typing import Any

from highdicom import AlgorithmIdentificationSequence
from highdicom.sr import CodedConcept
from pydicom import Dataset

from tumorboard.scans.failures import silence
from tumorboard.scans.formats.dicom_header import DicomHeader
from tumorboard.scans.provenance import MANUFACTURER, Provenance

silence("highdicom")

SOFTWARE = version("tumorboard")
_SERIES_NUMBERS = {"segmentation": 900, "report": 901, "contours": 902}
_LONGEST_LABEL_BYTES = 64


def series_tags(kind: str, provenance: Provenance) -> dict[str, Any]:
    """Arguments for any of highdicom's classes."""
    review = ", needs review" * provenance.needs_review
    return {
        "series_instance_uid": provenance.series_uid(kind),
        "series_number": _SERIES_NUMBERS[kind],
        "series_description": f"Tumorboard {kind}, for research only{review}",
        "sop_instance_uid": provenance.uid(kind),
        "instance_number": 1,
        "manufacturer": MANUFACTURER,
        "manufacturer_model_name": MANUFACTURER,
        "software_versions": SOFTWARE,
        "device_serial_number": "0",
        "content_qualification": "RESEARCH",
        "specific_character_set": "ISO_IR 192",
    }


def algorithm(provenance: Provenance) -> AlgorithmIdentificationSequence:
    family = CodedConcept("123110", "DCM", "Artificial Intelligence")
    return AlgorithmIdentificationSequence(MANUFACTURER, family, provenance.model or SOFTWARE)


def as_label(name: str) -> str:
    plain = re.sub(r"[\x00-\x1f\x7f]", " ", name.replace("\\", "/"))
    return plain.encode(errors="replace")[:_LONGEST_LABEL_BYTES].decode(errors="ignore")


def slice_sources(header: DicomHeader, images: list[Dataset]) -> list[tuple[Dataset, int | None]]:
    """For each slice of the grid, its image and, where that has several, its frame's number."""
    frames = [
        (image, number + 1 if count > 1 else None)
        for image in images
        for count in [int(image.get("NumberOfFrames") or 1)]
        for number in range(count)
    ]
    return [frames[position] for position in header.frame_order]


def to_bytes(result: Dataset) -> bytes:
    result.save_as(content := io.BytesIO())
    return content.getvalue()
