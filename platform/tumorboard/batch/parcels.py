"""Dividing the inputs into parcels, each of which is answered on its own."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import TypeVar

from tumorboard.errors import StorageError
from tumorboard.scans import (
    SCAN_SUFFIXES,
    SEQUENCES,
    Found,
    ScanSource,
    find_scans,
    group_sequence_files,
    is_mask_name,
    natural_key,
    suffix_of,
)
from tumorboard.scans.files import is_junk
from tumorboard.scans.formats import DICOM
from tumorboard.storage import Place, is_s3, open_place
from tumorboard.storage.folder import listing_of
from tumorboard.storage.mirror import scans_under

Item = TypeVar("Item")
Copy = Callable[[Path, Path], None]
_SELF_CONTAINED = (SCAN_SUFFIXES | {".zip"}) - {*DICOM.suffixes, ".nhdr", ".mhd"}
_DESCRIPTION = "dataset.json"


@dataclass(frozen=True)
class LocalParcel:
    sources: tuple[ScanSource, ...]
    problems: tuple[tuple[str, str], ...] = ()

    @property
    def files(self) -> list[Path]:
        return [file for source in self.sources for part in source.parts for file in part.files]

    def digest(self) -> str:
        """The same for as long as the files are."""
        names = [source.name for source in self.sources]
        return _digest(names, self.problems, [_tag(file) for file in self.files])

    def open(self, scratch: Path, sequences: Sequence[str], copy: Copy | None) -> Found:
        """`copy` fetches from the driver what this node does not have."""

        def at_hand(file: Path) -> Path:
            if not copy or file.exists():
                return file
            copy(file, target := scratch / _digest(file.parent) / file.name)
            return target

        sources = [_moved(source, at_hand) for source in self.sources]
        return Found(sources, problems=list(self.problems))


@dataclass(frozen=True)
class RemoteParcel:
    """Whoever answers it downloads it, so no machine holds more than a few parcels."""

    place: Place
    tags: dict[str, str]
    named_alone: bool = False
    files: tuple[Path, ...] = ()

    def digest(self) -> str:
        return _digest(str(self.place), self.tags)

    def open(self, scratch: Path, sequences: Sequence[str], copy: Copy | None) -> Found:
        root = scratch / "files"
        try:
            self.place.download({name: root / name for name in self.tags})
        except StorageError:
            self.place.folders()  # raises if S3 itself is the trouble, and the run can resume
            for name in self.tags:
                with suppress(StorageError):
                    self.place.download({name: root / name})
        paths = [root / name for name in self.tags] if self.named_alone else [root]
        found = find_scans(paths, scratch, sequences)

        def shown(text: str) -> str:
            return text.replace(str(root), str(self.place))

        problems = [(shown(name), shown(why)) for name, why in found.problems if name != str(root)]
        problems += [
            (f"{self.place}/{name}", f"{self.place}/{name}: it cannot be downloaded.")
            for name in self.tags
            if not (root / name).exists() and not self.named_alone
        ]
        return Found(
            [replace(one, name=shown(one.name)) for one in found.sources], [], [], problems
        )


Parcel = LocalParcel | RemoteParcel


def make_parcels(
    inputs: Sequence[str], scratch: Path, sequences: Sequence[str], size: int
) -> list[Parcel]:
    """Of up to `size` scans each."""
    parcels: list[Parcel] = []
    if paths := [Path(one) for one in inputs if not is_s3(one)]:
        found = find_scans(paths, scratch, sequences)
        parcels += [LocalParcel((), tuple(found.problems))] if found.problems else []
        sources = [_moved(source, Path.absolute) for source in found.sources]
        parcels += [LocalParcel(tuple(chunk)) for chunk in _chunks(sources, size)]
    for location in filter(is_s3, inputs):
        parcels += _remote_parcels(open_place(location), sequences, size)
    return parcels


def _remote_parcels(named: Place, sequences: Sequence[str], size: int) -> Iterator[RemoteParcel]:
    """By names alone. Files that may belong together, such as DICOM, stay in one parcel."""
    place, listed, lone = scans_under(named)
    if lone:
        yield RemoteParcel(place, {lone: listed[lone].tag}, named_alone=True)
        return
    names = sorted((n for n in listed if not any(map(is_junk, n.split("/")))), key=natural_key)
    descriptions = [name for name in names if PurePosixPath(name).name == _DESCRIPTION]
    # Not relative: a dataset.json in the working folder has no say in the grouping.
    nowhere = Path("/", _digest(place))
    whole = [nowhere / n for n in names if suffix_of(n) in _SELF_CONTAINED and not is_mask_name(n)]
    scans = [
        [part.files[0].relative_to(nowhere).as_posix() for part in group.parts]
        for group in group_sequence_files(whole, len(sequences))
    ]
    groups = [[name for scan in chunk for name in scan] for chunk in _chunks(scans, size)]
    together = defaultdict(list)
    several_sequences = len(sequences) > 1 and set(sequences) <= set(SEQUENCES)
    for name in names:
        if suffix_of(name) not in _SELF_CONTAINED and name not in descriptions:
            # A study's sequences are series in neighbouring folders.
            folder = PurePosixPath(name).parent
            together[folder.parent if several_sequences else folder].append(name)
    for group in (*groups, *together.values()):
        yield RemoteParcel(place, {name: listed[name].tag for name in group + descriptions})


def _moved(source: ScanSource, move: Callable[[Path], Path]) -> ScanSource:
    parts = (replace(part, files=tuple(map(move, part.files))) for part in source.parts)
    return replace(source, parts=tuple(parts))


def _chunks(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _tag(file: Path) -> str | None:
    return listing_of(file).tag if file.exists() else None


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]
