"""DICOM studies as a PACS exports them, each with a SEG or an RTSTRUCT that refers to it."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from tumorboard.datasets.layouts.collected import Collected
from tumorboard.datasets.layouts.entries import series_entry, study_entry
from tumorboard.datasets.layouts.pairing import (
    Paired,
    add_paired_cases,
    complain_of_lone_mask,
    only_mask,
)
from tumorboard.datasets.tree import Tree
from tumorboard.errors import ScanError
from tumorboard.scans import SEQUENCES, DicomFiles, DicomSeries, group_dicom_series, is_dicom
from tumorboard.scans.failures import COPY_AGAIN, decoding
from tumorboard.scans.formats import DICOM
from tumorboard.scans.provenance import MANUFACTURER
from tumorboard.scans.studies import dicom_studies


def recognise(tree: Tree) -> bool:
    """A few stray masks do not make a set of classes one of masks."""
    found = group_dicom_series(filter(is_dicom, tree.scans))
    return 2 * len(_drawn_by_people(found)) >= len(dicom_studies(found.series)) > 0


def collect(tree: Tree) -> Collected:
    collected = Collected()
    found = group_dicom_series(filter(is_dicom, tree.scans))
    for file in found.unreadable:
        cause = "the DICOM file is damaged or cut off"
        collected.complain(tree.name_of(file), "unreadable", cause, COPY_AGAIN, file)
    masks = _drawn_by_people(found)
    if own := len(found.segmentations) - len(masks):
        collected.notes.append(f"{own} of Tumorboard's own results were not taken as masks.")
    studies = dicom_studies(series for series in found.series if not series.is_localiser)
    place_of = {
        uid: place
        for place, study in enumerate(studies)
        for series in study
        for uid in (series.study_uid, series.series_uid)
        if uid
    }
    masks_of: dict[int, dict[Path, set[str]]] = defaultdict(dict)
    for mask in masks:
        drawn_on = _drawn_on(file := mask.files[0])
        uids = sorted(drawn_on) or [mask.study_uid]
        if (place := next((place_of[uid] for uid in uids if uid in place_of), None)) is None:
            complain_of_lone_mask(tree, file, collected)
        else:
            masks_of[place][file] = drawn_on

    paired: Paired = []
    for place, study in enumerate(studies):
        drawn_on = set().union(*masks_of[place].values())
        sources = [series for series in study if series.series_uid in drawn_on]
        is_named = not sources or any(series.sequence in SEQUENCES for series in sources)
        entry = study_entry(tree, study, collected, drawn_on=drawn_on) if is_named else None
        entry = entry or series_entry(tree, (sources or study)[0], shares_folder=True)
        if not masks_of[place]:
            paired.append((entry, None))
        elif file_of_mask := only_mask(tree, entry, list(masks_of[place]), collected):
            paired.append((entry, file_of_mask))
    add_paired_cases(paired, collected, class_is_enough=True)
    return collected


def _drawn_by_people(found: DicomFiles) -> list[DicomSeries]:
    """Results that were stored in the PACS come back with the export, and are no truth."""
    return [one for one in found.segmentations if not one.description.startswith(MANUFACTURER)]


def _drawn_on(mask: Path) -> set[str]:
    with suppress(ScanError), decoding("DICOM"):  # reading it says what is wrong
        return DICOM.module.referenced_series(mask)
    return set()
