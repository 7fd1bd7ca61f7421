"""Gathers files into scans: one file, the sequence files of a case, or a DICOM series."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.names import composed
from tumorboard.datasets.tree import Tree
from tumorboard.scans import (
    SEQUENCES,
    VOLUME_SUFFIXES,
    DicomSeries,
    Part,
    ScanSource,
    group_dicom_series,
    group_sequence_files,
    is_dicom,
    stem_of,
    suffix_of,
)
from tumorboard.scans.best_series import choose_series, study_source
from tumorboard.scans.sidecars import converted_series
from tumorboard.scans.studies import common_folder, dicom_studies


@dataclass(frozen=True)
class Entry:
    source: ScanSource
    folders: tuple[str, ...]
    stem: str
    """The name that its mask would share: for a DICOM series, that of its folder."""
    series: DicomSeries | None = None

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def files(self) -> list[Path]:
        return [file for part in self.source.parts for file in part.files]

    @property
    def patient(self) -> str | None:
        return (self.series.patient_id or None) if self.series else None

    @property
    def is_volume_file(self) -> bool:
        return suffix_of(self.files[0]) in VOLUME_SUFFIXES


def gather(
    tree: Tree,
    files: Iterable[Path],
    collected: Collected,
    stands_alone: Callable[[Entry], bool] = lambda _: True,
) -> list[Entry]:
    """The DICOM series of a study are joined as its sequences, unless one of them stands alone."""
    dicom: list[Path] = []
    others: list[Path] = []
    for file in files:
        (dicom if is_dicom(file) else others).append(file)

    entries, joined = [], set[Path]()
    for (_, stem), study in converted_series(others).items():
        if len(study) > 1 and (entry := study_entry(tree, study, collected, stem)):
            entries.append(entry)
            joined.update(series.files[0] for series in study)
    others = [file for file in others if file not in joined]
    for group in group_sequence_files(others):
        first = group.parts[0].files[0]
        place = first if len(group.parts) == 1 else _place(tree, group.folder, group.stem)
        source = ScanSource(tree.name_of(place), group.parts)
        entries.append(Entry(source, tree.folders_of(first), composed(group.stem)))

    found = group_dicom_series(dicom)
    entries += [single_file(tree, file) for file in found.unreadable]
    series = [each for each in found.series if not each.is_localiser]
    if localisers := len(found.series) - len(series):
        collected.notes.append(f"{localisers} DICOM localiser series were skipped.")
    if found.segmentations:
        collected.notes.append(
            f"{len(found.segmentations)} DICOM SEG or RTSTRUCT file(s) were skipped. To use them "
            "as masks, name each in the 'mask' column of a table."
        )
    in_folder = Counter(each.files[0].parent for each in series)
    # Anonymisers may give every study one UID, so folders that lie apart are not joined.
    neighbours = defaultdict(list)
    for each in series:
        neighbours[each.files[0].parent.parent].append(each)
    for study in (study for near in neighbours.values() for study in dicom_studies(near)):
        each_own = [series_entry(tree, one, in_folder[one.files[0].parent] > 1) for one in study]
        sequences = {one.sequence for one in study if one.coverage and one.coverage.is_volume}
        if len(sequences & set(SEQUENCES)) > 1 and not any(map(stands_alone, each_own)):
            each_own = list(filter(None, [study_entry(tree, study, collected)]))
        entries += each_own
    return entries


def series_entry(tree: Tree, series: DicomSeries, shares_folder: bool) -> Entry:
    first, is_one_file = series.files[0], len(series.files) == 1
    place = first if is_one_file else first.parent
    name = tree.name_of(place)
    if shares_folder and not is_one_file:
        name += f" [{' '.join(filter(None, ['series', series.number, series.description]))}]"
    stem = composed(stem_of(first) if is_one_file else place.name)
    return Entry(ScanSource(name, (Part(series.files),)), tree.folders_of(first), stem, series)


def study_entry(
    tree: Tree,
    study: Sequence[DicomSeries],
    collected: Collected,
    stem: str = "",
    drawn_on: Collection[str] = (),
) -> Entry | None:
    """The study's best series for each sequence; None if it has none."""
    chosen, choices = choose_series(study, SEQUENCES, drawn_on)
    if not chosen:
        return None
    folder = common_folder(chosen)
    name = tree.name_of(_place(tree, folder, stem))
    if sum(series.sequence in SEQUENCES for series in study) > len(chosen):
        collected.choices.append(f"{name}: {' '.join(map(str, choices))}")
    folders = tree.folders_of(folder / "file")
    return Entry(
        study_source(name, chosen, choices), folders, composed(stem or folder.name), chosen[0]
    )


def _place(tree: Tree, folder: Path, stem: str) -> Path:
    # The root's own name changes when the data set is copied.
    return folder if stem in ("", folder.name) and folder != tree.root else folder / stem


def single_file(tree: Tree, file: Path) -> Entry:
    series = group_dicom_series([file]).series if is_dicom(file) else []
    source = ScanSource(tree.name_of(file), (Part((file,)),))
    return Entry(source, tree.folders_of(file), composed(stem_of(file)), next(iter(series), None))
