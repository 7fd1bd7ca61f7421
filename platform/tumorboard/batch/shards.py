"""Dividing the inputs into shards, each of which is answered on its own."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Protocol, TypeVar

from tumorboard.errors import StorageError
from tumorboard.keys import key_of
from tumorboard.scans import (
    SCAN_SUFFIXES,
    SEQUENCES,
    Found,
    ScanSource,
    find_scans,
    group_sequence_files,
    is_mask_name,
    natural_key,
    stem_of,
    suffix_of,
)
from tumorboard.scans.acquisition import Overrides
from tumorboard.scans.bids import BidsName, bids_by_products, session_folder
from tumorboard.scans.companions import companions
from tumorboard.scans.files import is_junk
from tumorboard.scans.find import PREDICTED_FOLDER
from tumorboard.scans.formats import DICOM
from tumorboard.scans.formats.detached import DATA_SUFFIXES, HEADER_SUFFIXES
from tumorboard.scans.limits import MAX_DECODED_BYTES
from tumorboard.scans.sidecars import sidecar_stem
from tumorboard.storage import Storage, is_s3, open_storage
from tumorboard.storage.folder import path_under
from tumorboard.storage.mirror import scans_under
from tumorboard.workers import Locate, ordered_map, usable_cores

Item = TypeVar("Item")
Copy = Callable[[Path, Path], None]
_SELF_CONTAINED = (SCAN_SUFFIXES | {".zip"}) - {*DICOM.suffixes, *HEADER_SUFFIXES}
_DESCRIPTION = "dataset.json"


class Shard(Protocol):
    def digest(self) -> str: ...

    def open(
        self, scratch: Path, sequences: Sequence[str], copy: Copy | None
    ) -> tuple[Found, Locate]: ...


@dataclass(frozen=True)
class LocalShard:
    sources: tuple[ScanSource, ...]
    checksums: dict[Path, str | None]
    """Of the scans' files and their companions."""
    companions: dict[Path, list[Path]]
    problems: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, found: Sequence[ScanSource]) -> "LocalShard":
        sources = tuple(source.located(Path.absolute) for source in found)
        beside = {file: companions(file) for source in sources for file in source.files}
        files = dict.fromkeys(one for file, others in beside.items() for one in (file, *others))
        return cls(sources, {file: _checksum(file) for file in files}, beside)

    def digest(self) -> str:
        """The same for as long as the files' content is. Sizes and times are too easily kept."""
        scans = [
            (one.name, [part.channel for part in one.parts], one.chosen_series)
            for one in self.sources
        ]
        return key_of(scans, self.problems, list(self.checksums.values()))

    def open(
        self, scratch: Path, sequences: Sequence[str], copy: Copy | None
    ) -> tuple[Found, Locate]:
        """`copy` fetches from the driver what this node lacks, or has with other content."""

        def locate(file: Path) -> Path:
            together = (file, *self.companions[file])
            if not copy or all(_checksum(one) == self.checksums[one] for one in together):
                return file
            for one in together:
                copy(one, path_under(scratch, one))
            return path_under(scratch, file)

        return Found(list(self.sources), problems=list(self.problems)), locate


@dataclass(frozen=True)
class RemoteShard:
    """Whoever answers it downloads it, so no machine holds more than a few shards."""

    storage: Storage
    tags: dict[str, str]
    overrides: Overrides
    lone: str = ""
    """The file that the user named, if it was one."""

    def digest(self) -> str:
        return key_of(str(self.storage), self.tags)

    def open(
        self, scratch: Path, sequences: Sequence[str], copy: Copy | None
    ) -> tuple[Found, Locate]:
        root, missing = scratch / "files", []
        try:
            self.storage.download({name: root / name for name in self.tags})
        except (StorageError, OSError):
            self.storage.folders()  # raises if S3 itself is the trouble, and the run can resume
            for name in self.tags:
                try:
                    self.storage.download({name: root / name})
                except (StorageError, OSError):
                    missing.append(f"{self.storage}/{name}")
        paths = [] if len(missing) == len(self.tags) else [root / self.lone]
        found = find_scans(paths, scratch, sequences, self.overrides, in_part=True)
        found.problems = [problem for problem in found.problems if problem[0] != str(root)]
        found.problems += [(name, f"{name}: it cannot be downloaded.") for name in missing]
        return renamed(found, root, str(self.storage)), Path


def renamed(found: Found, folder: Path, name: str) -> Found:
    """With downloaded scans named after where they came from."""

    def shown(text: str) -> str:
        return text.replace(str(folder), name)

    sources = [replace(one, name=shown(one.name)) for one in found.sources]
    return Found(sources, problems=[(shown(one), shown(why)) for one, why in found.problems])


def make_shards(
    inputs: Sequence[str], scratch: Path, sequences: Sequence[str], overrides: Overrides, size: int
) -> list[Shard]:
    """Of up to `size` scans each."""
    shards: list[Shard] = []
    if paths := [Path(one) for one in inputs if not is_s3(one)]:
        found = find_scans(paths, scratch, sequences, overrides, in_part=len(paths) < len(inputs))
        shards += [LocalShard((), {}, {}, tuple(found.problems))] if found.problems else []
        shards += ordered_map(LocalShard.of, _chunks(found.sources, size), usable_cores())
    for location in filter(is_s3, inputs):
        shards += _remote_shards(open_storage(location), sequences, overrides, size)
    return shards


def _remote_shards(
    named: Storage, sequences: Sequence[str], overrides: Overrides, size: int
) -> Iterator[RemoteShard]:
    """By names alone. Files that may belong together, such as DICOM, stay in one shard."""
    storage, listed, lone = scans_under(named)
    if lone:
        if suffix_of(lone) in HEADER_SUFFIXES:
            for name in (stem_of(lone) + suffix for suffix in DATA_SUFFIXES):
                with suppress(StorageError):  # there is none of that name
                    listed |= scans_under(storage / name)[1]
        yield RemoteShard(storage, {name: one.tag for name, one in listed.items()}, overrides, lone)
        return
    names = sorted((n for n in listed if not any(map(is_junk, n.split("/")))), key=natural_key)
    by_products = bids_by_products(list(map(Path, names)), Path())
    names = [
        n for n in names if PREDICTED_FOLDER not in n.split("/") and Path(n) not in by_products
    ]
    descriptions = [name for name in names if PurePosixPath(name).name == _DESCRIPTION]
    # Not relative: a dataset.json in the working folder has no say in the grouping.
    nowhere = Path("/", key_of(storage))
    studies = _converted_studies(names) if set(sequences) <= set(SEQUENCES) else {}
    in_studies = {name for study in studies.values() for name in study}
    names = [name for name in names if name not in in_studies]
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
    for group in (*groups, *together.values(), *studies.values()):
        yield RemoteShard(
            storage, {name: listed[name].tag for name in group + descriptions}, overrides
        )


def _converted_studies(names: Sequence[str]) -> dict[tuple[Path, object], list[str]]:
    """The files of BIDS and of dcm2niix, each with its sidecar, by session or else by folder."""
    studies: dict[tuple[Path, object], list[str]] = defaultdict(list)
    listed = set(names)
    for name in (name for name in names if suffix_of(name) in (".nii", ".nii.gz")):
        file, bids = Path(name), BidsName.of(name)
        sidecars = listed & {f"{sidecar_stem(file)}.json"}
        if bids or sidecars:
            studies[session_folder(file), bids and bids.study] += [name, *sidecars]
    return studies


def _chunks(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _checksum(file: Path) -> str | None:
    """None for what no reader would take, such as a pipe or a file past every limit."""
    with suppress(OSError):
        if file.is_file() and file.stat().st_size <= 2 * MAX_DECODED_BYTES:
            with file.open("rb") as content:
                return hashlib.file_digest(content, "sha256").hexdigest()
    return None
