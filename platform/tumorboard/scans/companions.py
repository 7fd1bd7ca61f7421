"""The files that must travel with a scan's or a mask's file for it to be read elsewhere."""

from pathlib import Path

from tumorboard.scans.dataset_json import description_of


def companions(file: Path) -> list[Path]:
    description = description_of(file.parent)
    return [description] if description else []
