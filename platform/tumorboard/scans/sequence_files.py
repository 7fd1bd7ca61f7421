"""Grouping files that hold one sequence each, as BraTS and nnU-Net name them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tumorboard.scans.bids import BidsName
from tumorboard.scans.dataset_json import declared_channels
from tumorboard.scans.files import natural_key, stem_of, suffix_of
from tumorboard.scans.formats import VOLUME_SUFFIXES
from tumorboard.scans.limits import MAX_CHANNELS
from tumorboard.scans.scan import Part
from tumorboard.scans.sequences import SEQUENCES, numbered, sequence_name

_NUMBERED = re.compile(r"(.+)_(\d{4})")


@dataclass(frozen=True)
class FileGroup:
    folder: Path
    stem: str
    """What the files' names share, without the sequence; empty for `t1.nii` beside `t2.nii`."""
    parts: tuple[Part, ...]


def split_sequence(file_name: str) -> tuple[str, str] | None:
    """The case and the sequence in a volume's name, such as `case_t1ce.nii.gz`."""
    if suffix_of(file_name) not in VOLUME_SUFFIXES:
        return None
    stem = stem_of(file_name)
    # From the left, so that `x_t2_flair` is the FLAIR of `x` rather than of `x_t2`.
    for start in (0, *(separator.end() for separator in re.finditer(r"[_. -]", stem))):
        if sequence := sequence_name(stem[start:]):
            is_enhanced = (name := BidsName.of(file_name)) and name.sequence == "t1ce"
            return stem[:start].rstrip("_. -"), "t1ce" if is_enhanced else sequence
    return None


def group_sequence_files(files: Iterable[Path], channel_count: int = 0) -> list[FileGroup]:
    """Puts every file in one group, most of them alone, in natural order.

    `channel_count` is how many channels a model takes, where that is known.
    """
    named: dict[tuple[Path, str], list[Part]] = defaultdict(list)
    by_number: dict[tuple[Path, str], list[Part]] = defaultdict(list)
    alone = []
    for file in files:
        if split := split_sequence(file.name):
            named[file.parent, split[0]].append(Part((file,), split[1]))
        elif match := _NUMBERED.fullmatch(stem_of(file)):
            by_number[file.parent, match[1]].append(Part((file,), str(int(match[2]))))
        else:
            alone.append(Part((file,)))

    groups = []
    for (folder, stem), parts in named.items():
        if len({part.channel for part in parts}) == len(parts):
            parts.sort(key=lambda part: SEQUENCES.index(str(part.channel)))
            groups.append(FileGroup(folder, stem, tuple(parts)))
        else:
            alone += parts
    for (folder, stem), parts in by_number.items():
        parts.sort(key=lambda part: int(str(part.channel)))
        if _are_channels(folder, stem, parts, channel_count):
            groups.append(FileGroup(folder, stem, tuple(parts)))
        else:
            alone += [Part(part.files) for part in parts]
    groups += [FileGroup(part.files[0].parent, stem_of(part.files[0]), (part,)) for part in alone]
    return sorted(groups, key=lambda group: natural_key(group.parts[0].files[0]))


def _are_channels(folder: Path, stem: str, parts: list[Part], channel_count: int) -> bool:
    """Four digits may just as well count patients or slices."""
    positions = tuple(str(part.channel) for part in parts)
    if declared := declared_channels(folder):
        return len(set(positions)) == len(parts) and set(positions) <= set(declared)
    if positions != numbered(len(parts)) or len(parts) > MAX_CHANNELS:
        return False
    if folder.name.lower() in ("imagestr", "imagests"):
        return True
    if channel_count == 1:
        return False
    is_volume = all(suffix_of(part.files[0]) in VOLUME_SUFFIXES for part in parts)
    has_case_number = any(map(str.isdigit, stem))
    return is_volume and (has_case_number or len(parts) == channel_count)
