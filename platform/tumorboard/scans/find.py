"""From the files, folders and zips that a user names to the scans in them."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tumorboard.errors import ScanError
from tumorboard.scans.acquisition import Overrides, checked_overrides
from tumorboard.scans.archives import is_zip, unpack_zip
from tumorboard.scans.best_series import choose_series, study_source
from tumorboard.scans.bids import bids_by_products
from tumorboard.scans.choice import SeriesChoice
from tumorboard.scans.companions import data_file_of
from tumorboard.scans.files import is_mask_name, list_files, natural_key, stem_of, suffix_of
from tumorboard.scans.formats import DICOM, SCAN_SUFFIXES, PointerError, format_of
from tumorboard.scans.formats.detached import header_of
from tumorboard.scans.scan import Part, ScanSource
from tumorboard.scans.sequence_files import group_sequence_files, split_sequence
from tumorboard.scans.sequences import SEQUENCES
from tumorboard.scans.series import DicomSeries, NamedBy, group_dicom_series, is_dicom, overridden
from tumorboard.scans.sidecars import SIDECAR_SUFFIXES, converted_series, sidecar_stem
from tumorboard.scans.studies import common_folder, dicom_studies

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

    `sequences` is the channel names that a model takes. A study becomes one scan, of its best
    series for each. An override that fits no series is an error, unless `in_part` says that these
    are only some of the user's inputs.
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
    search.add_files(_without_sidecars(_without_data_files(loose)), str, explicit=True)
    if not in_part:
        refuse_unused(search.overrides, search.series_keys)
    position = {Path(path): index for index, path in enumerate(paths)}

    def as_given(source: ScanSource) -> int:
        file = source.parts[0].files[0]
        places = (file, *file.parents, Path(source.name), *Path(source.name).parents)
        return next((position[place] for place in places if place in position), len(paths))

    sources = sorted(search.found.sources, key=as_given) if len(paths) > 1 else search.found.sources
    return replace(search.found, sources=_distinct(sources))


def refuse_unused(overrides: Overrides, series_keys: set[str]) -> None:
    for key in checked_overrides(overrides).keys() - series_keys:
        raise ScanError(
            f"No DICOM series has the description or number '{key}'. Check its spelling."
        )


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

    @property
    def by_sequence(self) -> bool:
        return bool(self.sequences) and set(self.sequences) <= set(SEQUENCES)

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
        studies, others = self._converted_sources(others, name_of)
        sources = [
            *(_single(path, name_of) for path in alone),
            *studies,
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
        by_products = bids_by_products(listing.files, root)
        files = _without_data_files([path for path in listing.files if path not in by_products])
        self.found.skipped += map(name_of, sorted(by_products))
        scans = []
        for path in files:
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

    def _converted_sources(
        self, files: list[Path], name_of: _Namer
    ) -> tuple[list[ScanSource], list[Path]]:
        """The studies in BIDS or from dcm2niix, and the files that are in none."""
        sources, taken = [], set[Path]()
        for (_, stem), study in converted_series(files).items() if self.by_sequence else ():
            self.series_keys.update(key for each in study for key in each.keys)
            chosen, choices = self._choose(overridden(study, self.overrides), name_of)
            if chosen:
                place = chosen[0].files[0] if len(study) == 1 else common_folder(chosen)
                place = place if len(study) == 1 or place.name == stem else place / stem
                sources.append(study_source(name_of(place), chosen, choices))
                taken.update(each.files[0] for each in study)
        return sources, [file for file in files if file not in taken]

    def _choose(
        self, study: list[DicomSeries], name_of: _Namer
    ) -> tuple[list[DicomSeries], tuple[SeriesChoice, ...]]:
        chosen, choices = choose_series(study, self.sequences)
        if chosen:
            self.found.skipped += (name_of(one.files[0]) for one in study if one not in chosen)
        return chosen, choices

    def _dicom_sources(self, series: list[DicomSeries], name_of: _Namer) -> Iterable[ScanSource]:
        in_folder = Counter(each.files[0].parent for each in series)

        def series_name(each: DicomSeries) -> str:
            folder = each.files[0].parent
            name = name_of(each.files[0] if len(each.files) == 1 else folder)
            if len(each.files) > 1 and in_folder[folder] > 1:
                title = " ".join(filter(None, ["series", each.number, each.description]))
                return f"{name} [{title.replace('/', ' ')}]"
            return name

        for study in dicom_studies(series):
            chosen, choices = self._choose(study, name_of)
            if len(chosen) > 1:
                yield study_source(name_of(common_folder(chosen)), chosen, choices)
            elif chosen:
                yield study_source(series_name(chosen[0]), chosen, choices)
            for each in () if chosen else study:
                # A description is too weak a ground on which to refuse a study's only series.
                is_sure = len(study) > 1 or len(self.sequences) > 1 or each.named_by is NamedBy.USER
                channel = each.sequence if self.by_sequence and is_sure else None
                yield ScanSource(series_name(each), (Part(each.files, channel),))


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


def _without_sidecars(files: Sequence[Path]) -> list[Path]:
    stems = {sidecar_stem(file) for file in files if suffix_of(file) in SCAN_SUFFIXES}
    return [f for f in files if f.suffix not in SIDECAR_SUFFIXES or f.with_suffix("") not in stems]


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
