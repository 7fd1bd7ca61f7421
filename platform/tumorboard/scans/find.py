"""From the files, folders and zips that a user names to the scans in them."""

import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tumorboard.errors import ScanError
from tumorboard.scans.acquisition import Overrides, checked_overrides
from tumorboard.scans.archives import is_zip, unpack_zip
from tumorboard.scans.companions import data_file_of
from tumorboard.scans.files import is_mask_name, list_files, natural_key, stem_of, suffix_of
from tumorboard.scans.formats import DICOM, SCAN_SUFFIXES, PointerError, format_of
from tumorboard.scans.formats.detached import header_of
from tumorboard.scans.scan import Part, ScanSource
from tumorboard.scans.sequence_files import group_sequence_files, split_sequence
from tumorboard.scans.sequences import SEQUENCES
from tumorboard.scans.series import (
    DicomSeries,
    NamedBy,
    group_dicom_series,
    is_dicom,
    joined_sequences,
)

PREDICTED_FOLDER = "predicted_masks"
_MASK_FOLDERS = {"masks", "labelstr", "labelsts", PREDICTED_FOLDER}
_Namer = Callable[[Path], str]


@dataclass
class Found:
    sources: list[ScanSource] = field(default_factory=list)
    masks: list[ScanSource] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    problems: list[tuple[str, str]] = field(default_factory=list)
    """The name and the whole message, for each path that gave no scan."""


def find_scans(
    paths: Sequence[Path],
    scratch: Path,
    sequences: Sequence[str] = (),
    overrides: Overrides | None = None,
    *,
    in_part: bool = False,
) -> Found:
    """Finds scans without reading their pixels. Zips are unpacked under `scratch`.

    `sequences` is the channel names that a model takes. The DICOM series of one study that hold
    them become one scan. An override that fits no series is an error, unless `in_part` says that
    these are only some of the user's inputs.
    """
    search = _Search(scratch, sequences, overrides or {})
    loose = []
    for path in dict.fromkeys(map(Path, paths)):
        if not os.path.exists(path):  # noqa: PTH110 (`Path.exists` raises on a name too long)
            search.complain(str(path), "there is no such file or folder. Check the path.")
        elif path.is_dir() or is_zip(path):
            search.add_container(path, str(path))
        else:
            loose.append(header_of(path) or path)
    search.add_files(_without_data_files(loose), str, explicit=True)
    for key in () if in_part else checked_overrides(search.overrides).keys() - search.series_keys:
        raise ScanError(
            f"No DICOM series has the description or number '{key}'. Check its spelling."
        )
    position = {Path(path): index for index, path in enumerate(paths)}

    def as_given(source: ScanSource) -> int:
        file = source.parts[0].files[0]
        places = (file, *file.parents, Path(source.name), *Path(source.name).parents)
        return next((position[place] for place in places if place in position), len(paths))

    sources = sorted(search.found.sources, key=as_given) if len(paths) > 1 else search.found.sources
    return replace(search.found, sources=_distinct(sources))


def source_of(path: Path, name: str | None = None) -> ScanSource:
    """The scan in one file, or in a folder that holds exactly one."""
    path = Path(path)
    name = name or str(path)
    if not path.is_dir():
        split = split_sequence(Path(name).name)
        return ScanSource(name, (Part((path,), split[1] if split else None),))
    search = _Search(scratch=None, sequences=())
    search.add_container(path, name)
    sources = search.found.sources
    if search.found.problems:
        raise ScanError(search.found.problems[0][1])
    if len(sources) > 1:
        names = ", ".join(source.name for source in sources[:10])
        more = ", ..." if len(sources) > 10 else ""
        raise ScanError(f"{name}: it holds {len(sources)} scans ({names}{more}). Give one of them.")
    return replace(sources[0], name=name)


@dataclass
class _Search:
    scratch: Path | None
    sequences: Sequence[str]
    overrides: Overrides = field(default_factory=dict)
    found: Found = field(default_factory=Found)
    series_keys: set[str] = field(default_factory=set)

    def complain(self, name: str, message: str) -> None:
        self.found.problems.append((name, f"{name}: {message}"))

    def add_container(self, path: Path, name: str) -> None:
        """A folder or a zip that the user named, and so expects scans from."""
        before = len(self.found.sources), len(self.found.problems)
        (self._add_folder if path.is_dir() else self._add_zip)(path, name)
        if before == (len(self.found.sources), len(self.found.problems)):
            self.complain(name, "it holds no scans. Give pictures, NIfTI, NRRD, MHA or DICOM.")

    def add_files(self, files: Sequence[Path], name_of: _Namer, explicit: bool) -> None:
        dicom: list[Path] = []
        others: list[Path] = []
        for path in files:
            (dicom if is_dicom(path) else others).append(path)
        headers = group_dicom_series(dicom, self.overrides)
        self.series_keys.update(key for each in headers.series for key in each.keys)
        alone = headers.unreadable
        segmentations = [each.files[0] for each in headers.segmentations]
        if explicit:
            alone += segmentations + headers.not_images
        else:
            self.found.masks += [_single(path, name_of) for path in segmentations]
            self.found.skipped += map(name_of, headers.not_images)
        sources = [
            *(_single(path, name_of) for path in alone),
            *self._file_sources(others, name_of),
            *self._dicom_sources(headers.series, name_of),
        ]
        self.found.sources += sorted(sources, key=lambda each: natural_key(each.parts[0].files[0]))

    def _add_zip(self, path: Path, name: str) -> None:
        if self.scratch is None:
            self.found.skipped.append(name)
            return
        self.scratch.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="zip-", dir=self.scratch))
        try:
            unpack_zip(path, folder, name)
        except ScanError as error:
            self.found.problems.append((name, str(error)))
        else:
            self._add_folder(folder, name)

    def _add_folder(self, root: Path, root_name: str) -> None:
        def name_of(path: Path) -> str:
            return str(Path(root_name, *path.parts[len(root.parts) :]))

        listing = list_files(root)
        self.found.skipped += map(name_of, listing.skipped)
        scans = []
        for path in _without_data_files(listing.files):
            suffix = suffix_of(path)
            if suffix == ".zip":
                self._add_zip(path, name_of(path))
            elif suffix not in SCAN_SUFFIXES and not _looks_like_scan(path):
                if path.is_dir():
                    self.complain(name_of(path), "it cannot be listed. Check its permissions.")
                else:
                    self.found.skipped.append(name_of(path))
            elif is_mask_name(path) or (
                path.parent != root and path.parent.name.lower() in _MASK_FOLDERS
            ):
                self.found.masks.append(_single(path, name_of))
            else:
                scans.append(path)
        self.add_files(scans, name_of, explicit=False)

    def _file_sources(self, files: Sequence[Path], name_of: _Namer) -> Iterable[ScanSource]:
        groups = group_sequence_files(files, len(self.sequences))
        in_folder = Counter(group.folder for group in groups)
        for group in groups:
            if len(group.parts) == 1:
                place = group.parts[0].files[0]
            elif in_folder[group.folder] == 1 and group.folder.name == group.stem:
                place = group.folder
            else:
                place = group.folder / group.stem
            yield ScanSource(name_of(place), group.parts)

    def _dicom_sources(self, series: list[DicomSeries], name_of: _Namer) -> Iterable[ScanSource]:
        in_folder = Counter(each.files[0].parent for each in series)
        studies = defaultdict(list)
        for each in series:
            studies[each.patient_id, each.study_uid or each.files[0].parent].append(each)
        by_sequence = bool(self.sequences) and set(self.sequences) <= set(SEQUENCES)
        for study in studies.values():
            wanted = [each for each in study if each.sequence in self.sequences]
            if len(joined := joined_sequences(study, self.sequences)) > 1:
                folder = Path(os.path.commonpath([each.files[0].parent for each in joined]))
                parts = tuple(Part(each.files, each.sequence) for each in joined)
                yield ScanSource(name_of(folder), parts)
                study = [each for each in study if each not in joined]
            for each in study:
                folder = each.files[0].parent
                name = name_of(each.files[0] if len(each.files) == 1 else folder)
                if len(each.files) > 1 and in_folder[folder] > 1:
                    title = " ".join(filter(None, ["series", each.number, each.description]))
                    name = f"{name} [{title.replace('/', ' ')}]"
                # A description is too weak a ground on which to refuse a study's only series.
                is_sure = wanted or each.named_by is NamedBy.USER
                is_named = by_sequence and (len(study) > 1 or len(self.sequences) > 1 or is_sure)
                yield ScanSource(name, (Part(each.files, each.sequence if is_named else None),))


def _looks_like_scan(path: Path) -> bool:
    """For a file whose extension does not say. DICOM files may have any name at all."""
    if suffix_of(path) == ".gz" and suffix_of(stem_of(path)) in SCAN_SUFFIXES:
        return True  # so that reading it says how to unpack it
    try:
        file_format = format_of(path)
    except (ScanError, OSError) as error:
        return isinstance(error, PointerError) and stem_of(path) == path.name
    return file_format is DICOM or stem_of(path) == path.name


def _without_data_files(files: Sequence[Path]) -> list[Path]:
    data_files = set(map(data_file_of, files))
    return [file for file in dict.fromkeys(files) if file not in data_files]


def _single(path: Path, name_of: _Namer) -> ScanSource:
    return ScanSource(name_of(path), (Part((path,)),))


def _distinct(sources: Iterable[ScanSource]) -> list[ScanSource]:
    """Drops a scan that was reached twice, and numbers different scans that share a name."""
    taken: Counter[str] = Counter()
    result = []
    for source in dict.fromkeys(sources):
        name = source.name
        while taken[name]:
            taken[source.name] += 1
            name = f"{source.name} ({taken[source.name]})"
        taken[name] += 1
        result.append(replace(source, name=name))
    return result
