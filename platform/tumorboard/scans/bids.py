"""What a file's name says in BIDS, such as `sub-01_ses-2_ce-gad_run-1_T1w.nii.gz`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Self

from tumorboard.scans.files import stem_of, suffix_of
from tumorboard.scans.sequences import OTHER, sequence_name
from tumorboard.scans.series_descriptions import contrast_in

_NAME = re.compile(r"(sub-[a-zA-Z0-9+]+(?:_[a-z]+-[a-zA-Z0-9+]+)*)_([a-zA-Z0-9]+)")
_WITHIN_A_STUDY = {
    "acq", "ce", "rec", "run", "echo", "part", "inv", "flip", "mt", "dir", "task", "desc", "label",
    "seg", "mod",
}  # fmt: skip
_DATA_TYPES = {"anat", "dwi", "func", "fmap", "perf", "swi"}
_MASK_SUFFIXES = {"mask", "dseg", "roi", "seg"}
_NO_AGENT = {"no", "none", "false", "0"}
_BY_PRODUCT_FOLDERS = {"derivatives", "sourcedata"}


@dataclass(frozen=True)
class BidsName:
    entities: dict[str, str]
    suffix: str

    @classmethod
    def of(cls, file: PurePath | str) -> Self | None:
        match = suffix_of(file) in (".nii", ".nii.gz") and _NAME.fullmatch(stem_of(file))
        if not match:
            return None
        return cls(dict(pair.split("-") for pair in match[1].split("_")), match[2])

    @property
    def subject(self) -> str:
        return f"sub-{self.entities['sub']}"

    @property
    def study(self) -> str:
        """The subject, the session, and whatever else sets one study apart from another."""
        kept = (pair for pair in self.entities.items() if pair[0] not in _WITHIN_A_STUDY)
        return "_".join(map("-".join, kept))

    @property
    def is_mask(self) -> bool:
        return self.suffix in _MASK_SUFFIXES

    @property
    def contrast(self) -> bool | None:
        """None if the name does not say."""
        if agent := self.entities.get("ce"):
            return agent.lower() not in _NO_AGENT and contrast_in(agent) is not False
        return contrast_in(self.entities.get("acq", ""))

    @property
    def sequence(self) -> str:
        name = sequence_name(self.suffix)
        if not name or self.entities.get("part", "mag") != "mag":
            return OTHER
        return "t1ce" if name == "t1" and self.contrast else name


def session_folder(file: Path) -> Path:
    return file.parent.parent if file.parent.name in _DATA_TYPES else file.parent


def bids_by_products(files: Sequence[Path], root: Path) -> set[Path]:
    """What lies in derivatives/ and sourcedata/, beside the subjects' own folders."""
    homes = {
        folder.parent
        for file in files
        if BidsName.of(file)
        for folder in file.parents
        if folder.name.startswith("sub-") and folder.parent.is_relative_to(root)
    }
    folders = {home / name for home in homes for name in _BY_PRODUCT_FOLDERS}
    return {file for file in files if folders and not folders.isdisjoint(file.parents)}
