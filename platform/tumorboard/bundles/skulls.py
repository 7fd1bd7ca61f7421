"""What a bundle records of its training scans' skulls, and of the networks that remove one."""

from typing import Literal

from tumorboard.schema import Record

COARSE_FILE = "brain_extraction/coarse.onnx"
FINE_FILE = "brain_extraction/fine.onnx"
LICENCE_FILE = "brain_extraction/LICENSE"


class ExtractorRecord(Record):
    name: str
    source: str
    licence: str
    source_checksums: dict[str, str]
    """Of the makers' own files, from which the bundle's were converted."""


class Skulls(Record):
    in_training: Literal["removed", "present", "mixed", "unknown"]
    """Unknown for slices, crops and CT."""
    extractor: ExtractorRecord | None = None
