"""What the headers of two studies say about whose they are, and when they were made."""

from contextlib import suppress
from datetime import date

from tumorboard.scans.formats.dicom_header import DicomHeader
from tumorboard.scans.scan import Scan


def differing_identifier(before: Scan, after: Scan) -> str | None:
    """The tag that says they are two patients'. Its values are not given, as they identify."""
    for keyword in ("PatientID", "PatientBirthDate"):
        values = {_tag(scan, keyword).casefold() for scan in (before, after)}
        if len(values) == 2 and all(values):
            return keyword
    return None


def days_between(before: Scan, after: Scan) -> int | None:
    with suppress(ValueError):
        first, second = (date.fromisoformat(_tag(scan, "StudyDate")) for scan in (before, after))
        return (second - first).days
    return None


def _tag(scan: Scan, keyword: str) -> str:
    header = scan.grid.header
    value = header.instances[0].get(keyword) if isinstance(header, DicomHeader) else None
    return str(value or "").strip()
