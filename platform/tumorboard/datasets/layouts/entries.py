"""Gathers files into scans: one file, the sequence files of a case, or a DICOM series."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.names import composed
from tumorboard.datasets.tree import Tree
from tumorboard.scans import (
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


def gather(tree: Tree, files: Iterable[Path], collected: Collected) -> list[Entry]:
    dicom: list[Path] = []
    others: list[Path] = []
    for file in files:
        (dicom if is_dicom(file) else others).append(file)

    entries = []
    for group in group_sequence_files(others):
        first = group.parts[0].files[0]
        if len(group.parts) == 1:
            place = first
        else:
            place = (
                group.folder if group.stem in ("", group.folder.name) else group.folder / group.stem
            )
            # The root's own name changes when the data set is copied.
            place = group.folder / group.stem if place == tree.root else place
        source = ScanSource(tree.name_of(place), group.parts)
        entries.append(Entry(source, tree.folders_of(first), composed(group.stem)))

    found = group_dicom_series(dicom)
    entries += [single_file(tree, file) for file in found.unreadable]
    series = [each for each in found.series if not each.is_localiser]
    if localisers := len(found.series) - len(series):
        collected.notes.append(f"{localisers} DICOM localiser series were skipped.")
    if found.segmentations:
        collected.notes.append(
            f"{len(found.segmentations)} DICOM SEG file(s) were skipped. To use them as masks, "
            "name each in the 'mask' column of a table."
        )
    in_folder = Counter(each.files[0].parent for each in series)
    for each in series:
        first = each.files[0]
        place = first if len(each.files) == 1 else first.parent
        name = tree.name_of(place)
        if len(each.files) > 1 and in_folder[first.parent] > 1:
            name += f" [{' '.join(filter(None, ['series', each.number, each.description]))}]"
        stem = composed(stem_of(first) if len(each.files) == 1 else place.name)
        entries.append(
            Entry(ScanSource(name, (Part(each.files),)), tree.folders_of(first), stem, each)
        )
    return entries


def single_file(tree: Tree, file: Path) -> Entry:
    series = group_dicom_series([file]).series if is_dicom(file) else []
    source = ScanSource(tree.name_of(file), (Part((file,)),))
    return Entry(source, tree.folders_of(file), composed(stem_of(file)), next(iter(series), None))
